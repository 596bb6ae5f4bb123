/* Each test gets a process and a machine of its own, with device 0 current. */
#ifndef FIXTURE_H
#define FIXTURE_H

#include "double.h"

#include <criterion/criterion.h>

#define GRANULE ((size_t)2 << 20)
#define POISON 0xDB

#define OK(call) cr_assert_eq((int)(call), 0, #call " failed")

/* The call must give this result, and be reported as a broken rule in these words. */
#define BROKEN(call, result, words)                                                                \
    do {                                                                                           \
        cr_assert_eq(call, result);                                                                \
        cr_assert(complained_of(words), "nothing was said of \"%s\"", words);                      \
    } while (0)

void make_machine(void);
void start_driver(void);

/* It fails the test if a complaint has not been collected. */
void remove_machine(void);

/* Collects the complaints so far. */
bool complained_of(const char *words);

void use_device(int ordinal);
CUstream new_stream(unsigned flags);
CUevent event_on(CUstream stream);
CUdeviceptr new_memory(size_t bytes);

/* Read through a stream that waits for nothing. */
unsigned char peek(CUdeviceptr address);

#endif
