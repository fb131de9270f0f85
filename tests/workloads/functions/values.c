/* Passes and returns values in every kind of place, and keeps some in registers across a call. */
#include "burn.h"
#include <complex.h>
#include <stdarg.h>

typedef struct { long a, b, c, d; } large;
typedef struct { double x; long n; } mixed;

NAMED double f_many(long a, long b, long c, long d, long e, long f, long g, long h, long i, double p, double q,
                    double r, double s, double t, double u, double v, double w, double x)
{
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + p + 2 * q + 3 * r + 4 * s + 5 * t + 6 * u +
           7 * v + 8 * w + 9 * x;
}
NAMED long double complex f_long_double(long double x) { return CMPLXL(x + 1, x * 3); }
NAMED large f_large(large in) { return (large){in.d, in.c, in.b, in.a}; }
NAMED mixed f_mixed(mixed in) { return (mixed){in.n, in.x}; }
NAMED double f_variadic(int count, ...)
{
    va_list list;
    double sum = 0;
    va_start(list, count);
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}

/* The compiler knows which registers this leaves alone, and uses all the others across its calls. */
__attribute__((noinline)) static long f_frugal(long n) { return n * 3 + 12345; }
#define EACH(do) do(0) do(1) do(2) do(3) do(4) do(5) do(6) do(7) do(8) do(9) do(10) do(11) do(12)
#define LOAD(k) long n##k = numbers[k]; double x##k = reals[k];
#define USE(k) CHECK(n##k == k + 1 && x##k == k + 0.5);
NAMED void keeps_registers(long round)
{
    static volatile long numbers[13];
    static volatile double reals[13];
    for (int k = 0; k < 13; k++) numbers[k] = k + 1, reals[k] = k + 0.5;
    EACH(LOAD)
    long result = f_frugal(round);
    EACH(USE)
    CHECK(result == round * 3 + 12345);
}

#ifdef __x86_64__
#define VECTORS(bytes, feature)                                                                                   \
    typedef double v##bytes __attribute__((vector_size(bytes)));                                                  \
    NAMED __attribute__((target(feature))) v##bytes f_vector##bytes(v##bytes a, v##bytes b) { return a * b + a; } \
    NAMED __attribute__((target(feature))) void vectors##bytes(void)                                              \
    {                                                                                                             \
        v##bytes a, b;                                                                                            \
        for (int i = 0; i < bytes / 8; i++) a[i] = i + 1, b[i] = 2;                                               \
        v##bytes c = f_vector##bytes(a, b);                                                                       \
        for (int i = 0; i < bytes / 8; i++) CHECK(c[i] == 3 * (i + 1));                                           \
    }
VECTORS(32, "avx")
VECTORS(64, "avx512f")
#endif

int main(void)
{
    /* Often enough for every slow path of the recording to come between a caller and its values. */
    for (long round = 0; round < 30000; round++) {
        errno = 77;
        CHECK(f_many(1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9) == 570);
        CHECK(f_long_double(0.5L) == CMPLXL(1.5L, 1.5L));
        large turned = f_large((large){1, 2, 3, 4});
        mixed swapped = f_mixed((mixed){5, 6});
        CHECK(turned.a == 4 && turned.d == 1 && swapped.x == 6 && swapped.n == 5);
        CHECK(f_variadic(3, 1.0, 2.0, 4.0) == 7 && errno == 77);
        keeps_registers(round);
#ifdef __x86_64__
        if (__builtin_cpu_supports("avx")) vectors32();
        if (__builtin_cpu_supports("avx512f")) vectors64();
#endif
    }
    say("values ok");
}
