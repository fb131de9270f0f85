#include "burn.h"
#include "rprof.h"
#include <pthread.h>

static void *finish(void *job)
{
    rprof_range_stop(*(rprof_range *)job);
    return NULL;
}

int main(void)
{
    errno = 0;
    rprof_range job = rprof_range_start("job");
    CHECK(errno == 0);
    rprof_set_text(job, "file", "in.dat");
    rprof_begin("outer");
    for (int step = 0; step < 3; step++) {
        rprof_begin("step");
        rprof_set_integer(0, "index", step);
        rprof_counter("left", 2.5 - step);
        rprof_end();
    }
    rprof_set_real(0, "error", 0.25);
    rprof_mark("moment");
    rprof_end();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, finish, &job) == 0 && pthread_join(thread, NULL) == 0);
    rprof_pause();
    rprof_mark("hidden");
    rprof_resume();
    say(rprof_is_present() ? "present" : "absent");
}
