/* Runs a plugin that has no _init, and so does not announce that it has been loaded. */
#include "burn.h"
#include <dlfcn.h>

int main(void)
{
    if (!dlsym(RTLD_DEFAULT, "_dl_find_object"))
        return SKIPPED;
    void *plugin = dlopen("libsilent.so", RTLD_NOW);
    CHECK(plugin != NULL);
    ((const char *(*)(int))dlsym(plugin, "plugin_run"))(200);
    say("silent_plugin ok");
    return 0;
}
