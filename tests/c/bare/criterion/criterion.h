/* Enough of Criterion's interface to cross-build the copy tests without the library. Each test runs
 * as a constructor, and the first failure ends the program. */
#ifndef BARE_CRITERION_H
#define BARE_CRITERION_H

#include <err.h>
#include <string.h>

void bare_run(const char *name, void (*test)(void));

#define Test(suite, name)                                                                          \
    static void suite##_##name(void);                                                              \
    __attribute__((constructor)) static void run_##suite##_##name(void)                            \
    {                                                                                              \
        bare_run(#suite "::" #name, suite##_##name);                                               \
    }                                                                                              \
    static void suite##_##name(void)

#define cr_assert_fail(...) errx(1, __VA_ARGS__)
#define cr_assert(holds, ...) ((holds) ? (void)0 : errx(1, "%s:%d: %s", __FILE__, __LINE__, #holds))
#define cr_assert_eq(a, b, ...) cr_assert((a) == (b))
#define cr_assert_neq(a, b, ...) cr_assert((a) != (b))

#endif
