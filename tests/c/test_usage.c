#include "usage/host.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define KIB INT64_C(1024)

static char root[] = "/tmp/refit-usage-XXXXXX";

static void put(const char *name, const char *text)
{
    char path[200];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + sizeof root; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void make_machine(void)
{
    cr_assert(mkdtemp(root));
    put("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  900 kB\n");
    put("proc/self/status", "Name:\tx\nVmRSS:\t  7 kB\n");
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static void remove_machine(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void expect_usage(int64_t used, int64_t total)
{
    refit_device_usage usage;
    rf_host_measure(root, &usage);
    cr_assert_eq(usage.used, used);
    cr_assert_eq(usage.total, total);
    cr_assert_eq(usage.this_process, 7 * KIB);
}

TestSuite(usage, .init = make_machine, .fini = remove_machine);

Test(usage, with_no_limit_it_is_the_machines)
{
    put("proc/self/cgroup", "0::/job\n");
    put("sys/fs/cgroup/job/memory.max", "max\n");
    put("sys/fs/cgroup/job/memory.current", "5000\n");
    expect_usage(100 * KIB, 1000 * KIB);
}

Test(usage, the_tightest_ancestor_counts_without_its_file_cache)
{
    put("proc/self/cgroup", "0::/pod/job\n");
    put("sys/fs/cgroup/pod/job/memory.max", "40000\n");
    put("sys/fs/cgroup/pod/job/memory.current", "1000\n");
    put("sys/fs/cgroup/pod/memory.max", "50000\n");
    put("sys/fs/cgroup/pod/memory.current", "45000\n");
    put("sys/fs/cgroup/pod/memory.stat", "shmem 9\ninactive_file 3000\nactive_file 2000\n");
    expect_usage(40000, 50000);
}

Test(usage, a_version_1_container_sees_its_group_at_the_top)
{
    put("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/1f\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "30000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "20000\n");
    put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
    expect_usage(19500, 30000);
}

Test(usage, what_cannot_be_read_is_unknown)
{
    put("proc/meminfo", "");
    expect_usage(REFIT_UNKNOWN, REFIT_UNKNOWN);
}

Test(usage, a_request_past_the_hosts_memory_is_refused_with_both_figures)
{
    refit_error error;
    cr_assert_eq(rf_host_check_room(1, &error), REFIT_OK);
    cr_assert_eq(rf_host_check_room(UINT64_C(1) << 48, &error), REFIT_NO_MEMORY);
    cr_assert(strstr(error.message, "281474976710656 bytes are needed"), "%s", error.message);
}
