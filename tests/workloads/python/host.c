/* python_host LIBPYTHON CODE: works before it loads the interpreter, in it, and after it has unloaded it. */
#include "burn.h"
#include <dlfcn.h>

NAMED static void host_work(void)
{
    BURN_US(60000);
}

NAMED static void run_script(void *python, const char *code)
{
    ((void (*)(void))dlsym(python, "Py_Initialize"))();
    CHECK(((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(code) == 0);
    CHECK(((int (*)(void))dlsym(python, "Py_FinalizeEx"))() == 0);
}

int main(int count, char **arguments)
{
    CHECK(count == 3);
    host_work();
    void *python = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    CHECK(python != NULL);
    run_script(python, arguments[2]);
    CHECK(dlclose(python) == 0);
    host_work();
    return 0;
}
