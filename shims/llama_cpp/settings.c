#include "settings.h"

#include "message.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_DRAIN 60.0
#define MOST_SECONDS 1e6

static bool read_seconds(const char *name, double least, double *seconds, refit_error *error)
{
    const char *text = getenv(name);
    if (!text)
        return true;
    char *end;
    *seconds = strtod(text, &end);
    if (end != text && !*end && *seconds >= least && *seconds <= MOST_SECONDS)
        return true;
    return SHIM_FAIL(error, "%s is '%s'; it must be a number of seconds from %g to %.0f", name,
                     text, least, MOST_SECONDS);
}

static bool read_experts(bool *separate, refit_error *error)
{
    const char *text = getenv("REFIT_EXPERTS");
    *separate = text && strcmp(text, "separate") == 0;
    if (!text || *separate || strcmp(text, "fused") == 0)
        return true;
    return SHIM_FAIL(error, "REFIT_EXPERTS is '%s'; it must be 'fused' or 'separate'", text);
}

bool settings_read(shim_settings *settings, refit_error *error)
{
    *settings = (shim_settings){.endpoint = getenv("REFIT_ENDPOINT"),
                                .engine = getenv("REFIT_ENGINE"),
                                .timeout = REFIT_DEFAULT_TIMEOUT,
                                .drain = DEFAULT_DRAIN};
    if (!settings->endpoint)
        return SHIM_FAIL(error, "set REFIT_ENDPOINT to the trainer's endpoint, such as "
                                "ipc:///tmp/job7/refit");
    return read_seconds("REFIT_TIMEOUT", 0.001, &settings->timeout, error) &&
           read_seconds("REFIT_DRAIN", 0, &settings->drain, error) &&
           read_experts(&settings->separate_experts, error);
}
