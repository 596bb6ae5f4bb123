#include "usage/host.h"

#include "base/array.h"
#include "base/error.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB 1024

typedef struct cgroup_files {
    const char *controller; /* as /proc/self/cgroup lists it */
    const char *mount, *limit, *usage, *active_cache, *inactive_cache;
} cgroup_files;

static const cgroup_files versions[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "},
};

/* Gives what follows `key` on the first line that has it, or "". `anywhere` in the line, or else
 * only at its start. */
static void read_after(const char *folder, const char *name, const char *key, bool anywhere,
                       char out[PATH_MAX])
{
    char line[PATH_MAX] = "";
    rf_append(line, sizeof line, "%s/%s", folder, name);
    out[0] = '\0';
    FILE *file = fopen(line, "re");
    while (file && !out[0] && fgets(line, sizeof line, file)) {
        const char *found = strstr(line, key);
        if (found && (anywhere || found == line))
            rf_append(out, PATH_MAX, "%s", found + strlen(key));
    }
    out[strcspn(out, "\n")] = '\0';
    if (file)
        fclose(file);
}

static int64_t read_number(const char *folder, const char *name, const char *key, int64_t unit)
{
    char text[PATH_MAX], *end;
    read_after(folder, name, key, false, text);
    int64_t number = strtoll(text, &end, 10);
    return end == text || number < 0 || number > INT64_MAX / unit ? REFIT_UNKNOWN : number * unit;
}

/* Takes the group's figures if its limit leaves less room than those in `usage`. */
static void apply_limit(const char *group, const cgroup_files *files, refit_device_usage *usage)
{
    int64_t limit = read_number(group, files->limit, "", 1);
    int64_t used = read_number(group, files->usage, "", 1);
    if (limit == REFIT_UNKNOWN || used == REFIT_UNKNOWN)
        return;
    int64_t active = read_number(group, "memory.stat", files->active_cache, 1);
    int64_t inactive = read_number(group, "memory.stat", files->inactive_cache, 1);
    used = RF_MAX(used - RF_MAX(active, 0) - RF_MAX(inactive, 0), 0);
    if (usage->used == REFIT_UNKNOWN || limit - used < usage->total - usage->used) {
        usage->total = limit;
        usage->used = used;
    }
}

/* Every ancestor's limit applies. In a container the top of the mount is the container's group. */
static void apply_limits(const char *root, const cgroup_files *files, refit_device_usage *usage)
{
    char place[PATH_MAX];
    read_after(root, "proc/self/cgroup", files->controller, true, place);
    for (char *end = place + strlen(place); end; end = strrchr(place, '/')) {
        *end = '\0';
        char group[PATH_MAX] = "";
        rf_append(group, sizeof group, "%s%s%s", root, files->mount, place);
        apply_limit(group, files, usage);
    }
}

void rf_host_measure(const char *root, refit_device_usage *usage)
{
    int64_t available = read_number(root, "proc/meminfo", "MemAvailable:", KIB);
    usage->total = read_number(root, "proc/meminfo", "MemTotal:", KIB);
    usage->used = RF_MIN(usage->total, available) < 0 ? REFIT_UNKNOWN : usage->total - available;
    usage->this_process = read_number(root, "proc/self/status", "VmRSS:", KIB);
    for (size_t version = 0; version < sizeof versions / sizeof *versions; version++)
        apply_limits(root, &versions[version], usage);
}

refit_status rf_host_check_room(uint64_t bytes, refit_error *error)
{
    refit_device_usage host;
    rf_host_measure("", &host);
    if (host.used == REFIT_UNKNOWN || (int64_t)bytes <= host.total - host.used)
        return REFIT_OK;
    return rf_fail(error, REFIT_NO_MEMORY,
                   "out of host memory: %" PRIu64 " bytes are needed, and %" PRId64 " are free",
                   bytes, RF_MAX(host.total - host.used, 0));
}
