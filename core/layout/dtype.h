/* What is known about element types. */
#ifndef RF_DTYPE_H
#define RF_DTYPE_H

#include <refit/types.h>

/* NULL for a value that is no refit_dtype. */
const char *rf_dtype_name(refit_dtype dtype);

/* True for equal types, and among f64, f32, f16 and bf16. */
bool rf_dtype_casts(refit_dtype from, refit_dtype to);

#endif
