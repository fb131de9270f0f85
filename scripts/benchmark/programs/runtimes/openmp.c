/* The cost of OpenMP constructs with nothing in them. */
#include "timing.h"

#define NOTHING() __asm__ volatile("" ::: "memory")

static void regions(int count)
{
    for (int i = 0; i < count; i++) {
#pragma omp parallel
        NOTHING();
    }
}

static void flat_tasks(int count)
{
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < count; i++) {
#pragma omp task
        NOTHING();
    }
}

static void split(int count)
{
    if (count < 2)
        return;
#pragma omp task
    split(count / 2 - 1);
#pragma omp task
    split(count / 2 - 1);
#pragma omp taskwait
}

static void task_tree(int count)
{
#pragma omp parallel
#pragma omp single
    split(count);
}

static void criticals(int count)
{
    for (int i = 0; i < count; i++) {
#pragma omp critical
        NOTHING();
    }
}

int main(void)
{
    measure("region", 5000, regions);
    measure("flat", 30000, flat_tasks);
    measure("tree", 32766, task_tree);
    measure("critical", 50000, criticals);
}
