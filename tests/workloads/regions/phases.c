/* Does as the words of its arguments say, or else as its input's lines do, and answers each line with a dot. */
#include "burn.h"
#include "rprof.h"

#define PHASE(name)                   \
    NAMED static void name(void)      \
    {                                 \
        rprof_begin(#name);           \
        int64_t start = wall_us();    \
        BURN_MS(200);                 \
        rprof_end();                  \
        fprintf(stderr, "%s_us=%ld\n", #name, wall_us() - start); \
    }
PHASE(load)
PHASE(serve)
PHASE(save)

static void obey(const char *word)
{
    if (!strcmp(word, "load")) load();
    else if (!strcmp(word, "serve")) serve();
    else if (!strcmp(word, "save")) save();
    else if (!strcmp(word, "pause")) rprof_pause();
    else if (!strcmp(word, "resume")) rprof_resume();
    else if (!strcmp(word, "pid")) printf("%d\n", getpid());
    else if (!strcmp(word, "child")) CHECK(system("phases save") == 0);
    else CHECK(!"a known word");
}

int main(int count, char **words)
{
    char word[16];
    rprof_begin("whole");
    for (int index = 1; index < count; index++) obey(words[index]);
    while (count == 1 && scanf("%15s", word) == 1) {
        obey(word);
        CHECK(puts(".") >= 0 && fflush(stdout) == 0);
    }
    rprof_end();
}
