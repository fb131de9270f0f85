/* One of each OpenMP construct, a known number of times. Tests find their lines by the comments. */
#include "burn.h"
#include <omp.h>

static int tasks_run;

static void tick(void) { __atomic_add_fetch(&tasks_run, 1, __ATOMIC_SEQ_CST); }

NAMED static void share_work(void)
{
    long sum = 0;
#pragma omp parallel num_threads(3) /* work */
    {
#pragma omp for schedule(dynamic) reduction(+ : sum) /* loop */
        for (int i = 0; i < 100; i++)
            sum += i;
#pragma omp sections
        {
#pragma omp section
            BURN_US(100);
#pragma omp section
            BURN_US(100);
        }
#pragma omp barrier
#pragma omp single
        BURN_US(100);
    }
    CHECK(sum == 4950);
}

NAMED static void make_tasks(int count)
{
#pragma omp parallel num_threads(3)
#pragma omp single nowait
    {
        for (int i = 0; i < count; i++) {
#pragma omp task /* outer task */
            {
#pragma omp task /* inner task */
                tick();
#pragma omp taskwait
                tick();
            }
#pragma omp task untied
            {
                tick();
#pragma omp taskyield
                tick();
            }
        }
#pragma omp taskloop num_tasks(4)
        for (int i = 0; i < 8; i++)
            tick();
    }
    CHECK(tasks_run == 4 * count + 8);
}

NAMED static void nest(void)
{
    int threads = 0;
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2) /* outer region */
    {
#pragma omp parallel num_threads(2) reduction(+ : threads) /* inner region */
        threads++;
#pragma omp parallel if (0) /* serial region */
        tick();
        KEEP_FRAME();
    }
    CHECK(threads >= 2);
}

/* The second thread waits for as long as the first holds the lock, from when it says that it will ask. */
NAMED static void contend(void)
{
    omp_lock_t lock;
    int asking = 0;
    omp_init_lock(&lock);
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 0)
            omp_set_lock(&lock);
#pragma omp barrier
        if (omp_get_thread_num() == 0) {
            while (!__atomic_load_n(&asking, __ATOMIC_SEQ_CST))
                usleep(100);
            BURN_MS(50);
        } else {
            CHECK(!omp_test_lock(&lock));
            __atomic_store_n(&asking, 1, __ATOMIC_SEQ_CST);
            omp_set_lock(&lock);
        }
        omp_unset_lock(&lock);
    }
}

NAMED static void other_forms(void)
{
    int sum = 0, teams[2] = {0};
#pragma omp parallel num_threads(2) reduction(task, + : sum) /* task reduction */
#pragma omp task in_reduction(+ : sum)
    sum += 21;
#pragma omp teams num_teams(2)
    teams[omp_get_team_num()] = 1;
#pragma omp target map(tofrom : sum)
    sum++;
    CHECK(sum == 43 && teams[0]);
}

int main(void)
{
    for (int i = 0; i < 5; i++)
        share_work();
    make_tasks(50);
    contend();
    other_forms();
    nest();
    say("constructs ok");
    return 0;
}
