/* Runs itself with an empty environment, and then with only a preload of its own. Each
 * must find exactly the environment that it was given, and all of a long argument list. */
#include "burn.h"

NAMED static void empty_environment_work(void) { BURN_MS(150); }
NAMED static void own_preload_work(void) { BURN_MS(150); }

int main(int argc, char **argv)
{
    char *empty[] = { NULL }, *own[] = { "LD_PRELOAD=libm.so.6", NULL };
    if (argc == 1) {
        execle(own_path(), "a", "b", "c", "d", "e", "f", "g", "h", "i", (char *)NULL, empty);
    } else if (argc == 9) {
        CHECK(environ[0] == NULL && strcmp(argv[8], "i") == 0);
        empty_environment_work();
        CHECK(execlp("no-such-program", "x", (char *)NULL) == -1 && errno == ENOENT);
        execve(own_path(), (char *[]){ "a", "b", NULL }, own);
    } else {
        CHECK(strcmp(environ[0], own[0]) == 0 && environ[1] == NULL);
        own_preload_work();
        say("cleared_environment ok");
        return 0;
    }
    CHECK(!"exec failed");
}
