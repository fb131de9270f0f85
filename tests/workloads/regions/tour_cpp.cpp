#include "rprof.h"
#include <cstdio>
#include <string>
#include <thread>

static void step(int index)
{
    RPROF_SCOPE((std::string("st") + "ep").c_str());
    rprof_set_integer(0, "index", index);
    rprof_counter("left", 2.5 - index);
    throw index;
}

int main()
{
    rprof_range job = rprof_range_start("job");
    rprof_set_text(job, "file", "in.dat");
    {
        rprof::Region outer("outer");
        for (int index = 0; index < 3; index++) try { step(index); } catch (int) {}
        rprof_set_real(0, "error", 0.25);
        rprof_mark("moment");
    }
    std::thread(rprof_range_stop, job).join();
    rprof_pause();
    rprof_mark("hidden");
    rprof_resume();
    std::puts(rprof_is_present() ? "present" : "absent");
}
