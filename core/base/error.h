/* Reporting failures: a status, plus a message written by the function that found the cause. */
#ifndef RF_ERROR_H
#define RF_ERROR_H

#include <refit/types.h>

#define RF_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

/* Returns from the calling function if `call` fails. */
#define RF_TRY(call)                                                                               \
    do {                                                                                           \
        refit_status tried = (call);                                                               \
        if (tried != REFIT_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

void rf_set_message(refit_error *error, const char *format, ...) RF_PRINTF(2);
/* The same, followed by the text of errno. */
void rf_set_errno_message(refit_error *error, const char *format, ...) RF_PRINTF(2);

/* Each writes the message and evaluates to the status. They are macros so that static analysis
 * sees that the result is a failure. */
#define rf_fail(error, status, ...) (rf_set_message((error), __VA_ARGS__), (status))
#define rf_fail_errno(error, ...) (rf_set_errno_message((error), __VA_ARGS__), REFIT_SYSTEM)
#define rf_fail_memory(error, what) rf_fail((error), REFIT_NO_MEMORY, "out of memory for %s", what)

/* Appends to the string in `buffer`, cutting what does not fit. */
void rf_append(char *buffer, size_t size, const char *format, ...) RF_PRINTF(3);

#endif
