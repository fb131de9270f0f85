/* load_teams now|lazy LIBRARY...: loads each privately, as Python does, runs them all, and does so again in a fork. */
#include "burn.h"
#include <dlfcn.h>

int main(int count, char **arguments)
{
    int (*teams[8])(void);
    CHECK(!dlsym(RTLD_DEFAULT, "GOMP_parallel"));
    for (int i = 2; i < count; i++) {
        void *library = dlopen(arguments[i], strcmp(arguments[1], "now") ? RTLD_LAZY : RTLD_NOW);
        CHECK(library && (teams[i] = dlsym(library, "team")));
    }
    pid_t child = fork();
    for (int i = 2; i < count; i++)
        CHECK(teams[i]() == 7);
    if (child)
        expect_exit(child, 0);
    return 0;
}
