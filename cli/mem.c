#include "mem.h"

#include "complain.h"

#include <refit/usage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char mem_usage[] = "usage: refit mem [--json]\n"
                         "\n"
                         "Shows who is using the memory of the host and of each GPU.\n";

static bool print_report(refit_format format)
{
    refit_error error;
    refit_memory_report report;
    if (refit_memory_report_take(&report, &error) != REFIT_OK)
        return complain("%s", error.message);
    /* Only a trainer knows its own regions, and a zero here would be read as its figure. */
    for (size_t index = 0; index < report.count; index++) {
        refit_device_usage *device = &report.devices[index];
        device->resident = device->offloaded = device->staging = device->pinned = REFIT_UNKNOWN;
    }
    char *text = refit_memory_report_format(&report, format);
    bool printed = text && puts(text) >= 0 && fflush(stdout) == 0;
    free(text);
    refit_memory_report_free(&report);
    return printed || complain_errno("writing the report");
}

int mem_command(int argc, char **argv)
{
    refit_format format = REFIT_TABLE;
    for (int index = 1; index < argc; index++) {
        if (strcmp(argv[index], "--help") == 0 || strcmp(argv[index], "-h") == 0) {
            fputs(mem_usage, stdout);
            return EXIT_SUCCESS;
        }
        if (strcmp(argv[index], "--json") != 0) {
            warnx("mem has no option '%s'", argv[index]);
            fputs(mem_usage, stderr);
            return EXIT_USAGE;
        }
        format = REFIT_JSON;
    }
    return print_report(format) ? EXIT_SUCCESS : EXIT_FAILURE;
}
