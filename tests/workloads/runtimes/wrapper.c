/* Another tool that stands in front of libgomp. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

void GOMP_parallel(void *body, void *data, unsigned threads, unsigned flags)
{
    puts("the user's wrapper");
    ((__typeof__(GOMP_parallel) *)dlsym(RTLD_NEXT, "GOMP_parallel"))(body, data, threads, flags);
}
