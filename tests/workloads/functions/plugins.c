/* Loads and unloads libraries by its RUNPATH, one of them with no _init. */
#include "burn.h"
#include <dlfcn.h>

/* Ends in a jump to dlopen, which looks at the return address to choose the RUNPATH. */
NAMED void *f_opens(const char *name) { return dlopen(name, RTLD_NOW); }
NAMED void *f_opens_too(const char *name) { return f_opens(name + (*name == ' ')); }
NAMED void *f_asks_who_calls(void) { return (char *)__builtin_return_address(0) + 1000; }

static int mappings(void)
{
    int lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) lines += c == '\n';
    fclose(maps);
    return lines;
}

static void use(const char *library)
{
    void *handle = f_opens_too(library);
    CHECK(handle);
    ((const char *(*)(int))dlsym(handle, "plugin_run"))(1);
    CHECK(dlclose(handle) == 0);
}

int main(void)
{
    use("libalpha.so");
    int before = mappings();
    for (int i = 0; i < 10; i++) use("libalpha.so"), use("libomega.so");
    CHECK(mappings() <= before + 2 && f_asks_who_calls());
    use("libsilent.so");
    say("plugins ok");
}
