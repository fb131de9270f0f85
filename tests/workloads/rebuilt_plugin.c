/* Loads a plugin that is then deleted, and another that is then written over in place, as by
 * a build that runs meanwhile. */
#include "burn.h"
#include <dlfcn.h>
#include <libgen.h>

static void copy(const char *name)
{
    char command[8192];
    snprintf(command, sizeof command, "cp '%s/plugins/%s' plugin.so", dirname(own_path()), name);
    CHECK(system(command) == 0);
}

NAMED static void run_plugin(int delete)
{
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    CHECK(plugin != NULL && (!delete || unlink("plugin.so") == 0));
    ((const char *(*)(int))dlsym(plugin, "plugin_run"))(150);
    CHECK(dlclose(plugin) == 0);
}

int main(void)
{
    copy("libalpha.so");
    run_plugin(1);
    copy("libomega.so");
    run_plugin(0);
    CHECK(truncate("plugin.so", 0) == 0);
    say("rebuilt_plugin ok");
    return 0;
}
