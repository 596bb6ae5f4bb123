#include "layout/dtype.h"

static const struct {
    refit_dtype dtype;
    const char *name;
} names[] = {
    {REFIT_BF16, "bf16"},
    {REFIT_F32, "f32"},
    {REFIT_F16, "f16"},
    {REFIT_F64, "f64"},
    {REFIT_I8, "i8"},
    {REFIT_I16, "i16"},
    {REFIT_I32, "i32"},
    {REFIT_I64, "i64"},
    {REFIT_U8, "u8"},
    {REFIT_U16, "u16"},
    {REFIT_U32, "u32"},
    {REFIT_U64, "u64"},
    {REFIT_BOOL, "bool"},
    {REFIT_F8_E4M3, "f8_e4m3"},
    {REFIT_F8_E4M3FNUZ, "f8_e4m3fnuz"},
    {REFIT_F8_E5M2, "f8_e5m2"},
    {REFIT_F8_E5M2FNUZ, "f8_e5m2fnuz"},
    {REFIT_F8_E8M0, "f8_e8m0"},
};

const char *rf_dtype_name(refit_dtype dtype)
{
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].dtype == dtype)
            return names[i].name;
    return NULL;
}

static bool is_wide_float(refit_dtype dtype)
{
    return dtype == REFIT_F64 || dtype == REFIT_F32 || dtype == REFIT_F16 || dtype == REFIT_BF16;
}

bool rf_dtype_casts(refit_dtype from, refit_dtype to)
{
    return from == to || (is_wide_float(from) && is_wide_float(to));
}
