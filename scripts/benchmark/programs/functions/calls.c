/* Makes seven million calls of three small functions. */

static volatile long sink;

__attribute__((noipa)) void traced_leaf(long n) { sink += n; }

__attribute__((noipa)) void traced_middle(long n)
{
    traced_leaf(n);
    traced_leaf(n + 1);
    sink++;
}

__attribute__((noipa)) void traced_top(long n)
{
    traced_middle(n);
    traced_middle(n + 2);
    sink++;
}

int main(void)
{
    for (long n = 0; n < 1000000; n++) traced_top(n);
}
