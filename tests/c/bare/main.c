#include "criterion/criterion.h"

#include <stdio.h>

static int passed;

void bare_run(const char *name, void (*test)(void))
{
    fprintf(stderr, "%s\n", name);
    test();
    passed++;
}

int main(void)
{
    printf("%d tests passed\n", passed);
    return passed == 0;
}
