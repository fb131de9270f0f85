/* Tasks and locks that cost far less than timing them: 2 * 121392 tasks, half as many taskwaits, and a million locks. */
#include "burn.h"

static long fibonacci(int n)
{
    long a, b;
    if (n < 2)
        return n;
#pragma omp task shared(a)
    a = fibonacci(n - 1);
#pragma omp task shared(b)
    b = fibonacci(n - 2);
#pragma omp taskwait
    return a + b;
}

int main(void)
{
    long result = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
    result = fibonacci(25);
    for (int i = 0; i < 1000000; i++) {
#pragma omp critical
        result++;
    }
    CHECK(result == 1075025);
    return 0;
}
