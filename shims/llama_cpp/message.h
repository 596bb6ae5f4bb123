/* What the shim has to say. */
#ifndef SHIM_MESSAGE_H
#define SHIM_MESSAGE_H

#include <refit/types.h>

#define SHIM_COUNT(array) (sizeof(array) / sizeof *(array))

/* Writes one line to the server's standard error. */
__attribute__((format(printf, 1, 2))) void shim_log(const char *format, ...);

__attribute__((format(printf, 2, 3))) void shim_explain(refit_error *error, const char *format,
                                                        ...);

/* Writes the cause into `error`, and is false. */
#define SHIM_FAIL(error, ...) (shim_explain(error, __VA_ARGS__), false)

#endif
