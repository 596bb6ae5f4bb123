/* The memory report as text. */
#include "base/text.h"

#include <inttypes.h>
#include <refit/usage.h>

#define MIB 1048576.0
#define LABEL_WIDTH 24
#define COLUMN_WIDTH 11

#define FIGURE(field, label)                                                                       \
    {                                                                                              \
#field, label, offsetof(refit_device_usage, field)                                         \
    }

static const struct figure {
    const char *key, *label;
    size_t offset;
} figures[] = {
    FIGURE(used, "used"),
    FIGURE(total, "total"),
    FIGURE(this_process, "this process"),
    FIGURE(other_processes, "other processes"),
    FIGURE(resident, "librefit resident"),
    FIGURE(offloaded, "librefit offloaded"),
    FIGURE(staging, "librefit staging"),
    FIGURE(pinned, "librefit pinned"),
    FIGURE(allocated, "PyTorch allocated"),
    FIGURE(reserved, "PyTorch reserved"),
};
static const struct figure *const figures_end = figures + sizeof figures / sizeof *figures;

static int64_t read_figure(const refit_device_usage *device, const struct figure *figure)
{
    return *(const int64_t *)((const char *)device + figure->offset);
}

typedef struct label {
    char text[16];
} label;

static label device_label(const refit_device_usage *device)
{
    label name = {"cpu"};
    if (device->memory != REFIT_HOST)
        snprintf(name.text, sizeof name.text, "cuda:%u", (unsigned)(device->memory - REFIT_CUDA));
    return name;
}

static void put_mebibytes(FILE *out, int width, int64_t bytes)
{
    if (bytes == REFIT_UNKNOWN)
        fprintf(out, "%*s", width, "unknown");
    else
        fprintf(out, "%*.1f", width, (double)bytes / MIB);
}

static void put_table(FILE *out, const void *subject)
{
    const refit_memory_report *report = subject;
    const refit_device_usage *devices = report->devices, *end = devices + report->count;
    fprintf(out, "%-*s", LABEL_WIDTH, "MiB");
    for (const refit_device_usage *device = devices; device < end; device++)
        fprintf(out, "%*s", COLUMN_WIDTH, device_label(device).text);
    for (const struct figure *figure = figures; figure < figures_end; figure++) {
        fprintf(out, "\n%-*s", LABEL_WIDTH, figure->label);
        for (const refit_device_usage *device = devices; device < end; device++)
            put_mebibytes(out, COLUMN_WIDTH, read_figure(device, figure));
    }
    for (const refit_device_usage *device = devices; device < end; device++) {
        if (device->memory != REFIT_HOST)
            fprintf(out, "\n%s is %s, %s", device_label(device).text, device->name, device->uuid);
        for (int64_t i = 0; i < device->process_count; i++) {
            fprintf(out, "\n  process %-*" PRId64, LABEL_WIDTH - (int)sizeof "  process",
                    device->processes[i].pid);
            put_mebibytes(out, COLUMN_WIDTH, device->processes[i].bytes);
        }
    }
}

static void put_json_text(FILE *out, const char *key, const char *text)
{
    fprintf(out, "\"%s\": \"", key);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
        fprintf(out, plain ? "%c" : "\\u%04x", *at);
    }
    fputs("\", ", out);
}

static void put_json_number(FILE *out, const char *key, int64_t number, const char *after)
{
    if (number == REFIT_UNKNOWN)
        fprintf(out, "\"%s\": null%s", key, after);
    else
        fprintf(out, "\"%s\": %" PRId64 "%s", key, number, after);
}

static void put_json_device(FILE *out, const refit_device_usage *device)
{
    put_json_text(out, "device", device_label(device).text);
    put_json_text(out, "name", device->name);
    put_json_text(out, "uuid", device->uuid);
    for (const struct figure *figure = figures; figure < figures_end; figure++)
        put_json_number(out, figure->key, read_figure(device, figure), ", ");
    if (device->process_count == REFIT_UNKNOWN) {
        fputs("\"processes\": null", out);
        return;
    }
    fputs("\"processes\": [", out);
    for (int64_t i = 0; i < device->process_count; i++) {
        fputs(i ? ", {" : "{", out);
        put_json_number(out, "pid", device->processes[i].pid, ", ");
        put_json_number(out, "bytes", device->processes[i].bytes, "}");
    }
    fputs("]", out);
}

static void put_json(FILE *out, const void *subject)
{
    const refit_memory_report *report = subject;
    fputs("{\"devices\": [", out);
    for (size_t device = 0; device < report->count; device++) {
        fputs(device ? ", {" : "{", out);
        put_json_device(out, &report->devices[device]);
        fputs("}", out);
    }
    fputs("]}", out);
}

char *refit_memory_report_format(const refit_memory_report *report, refit_format format)
{
    return rf_text_of(format == REFIT_JSON ? put_json : put_table, report);
}
