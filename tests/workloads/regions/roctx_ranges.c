/* Marks regions with ROCTx, and prints how many calls reached its library. */
#include "burn.h"

extern int roctx_calls;
void roctxMarkA(const char *), roctxRangeStop(uint64_t);
int roctxRangePushA(const char *), roctxRangePop(void), roctxProfilerPause(uint64_t), roctxProfilerResume(uint64_t);
uint64_t roctxRangeStartA(const char *);

int main(void)
{
    uint64_t range = roctxRangeStartA("job");
    CHECK(roctxRangePushA("outer") == 0);
    int level = roctxRangePushA("inner");
    roctxMarkA("moment");
    CHECK(roctxRangePop() == level && roctxRangePop() == 0);
    roctxRangeStop(range);
    CHECK(roctxProfilerPause(0) == 0);
    roctxMarkA("hidden");
    CHECK(roctxProfilerResume(0) == 0);
    printf("%d %d\n", level, roctx_calls);
}
