#include "process.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Counts the entries of a folder for which `counts` is true, or all if that is NULL. */
static long count_entries(pid_t pid, const char *name, bool (*counts)(pid_t, const char *))
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    long count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.' && (!counts || counts(pid, entry->d_name));
    closedir(folder);
    return count;
}

static long sum_lines(pid_t pid, const char *name, long (*worth)(const char *line))
{
    char path[320], line[1024];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    long sum = 0;
    while (fgets(line, sizeof line, file))
        sum += worth(line);
    fclose(file);
    return sum;
}

static long one_each(const char *line)
{
    return strchr(line, '\n') != NULL;
}

static long resident_kib(const char *line)
{
    return strncmp(line, "Rss:", 4) == 0 ? strtol(line + 4, NULL, 10) : 0;
}

long process_count(pid_t pid, resource what)
{
    if (what == RESIDENT_KIB)
        return sum_lines(pid, "smaps_rollup", resident_kib);
    if (what == MAPPINGS)
        return sum_lines(pid, "maps", one_each);
    return count_entries(pid, what == THREADS ? "task" : "fd", NULL);
}

static long says_busy(const char *stat)
{
    const char *name_end = strrchr(stat, ')');
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static bool is_busy(pid_t pid, const char *thread)
{
    char name[288];
    snprintf(name, sizeof name, "task/%s/stat", thread);
    return sum_lines(pid, name, says_busy) > 0;
}

bool process_is_idle(pid_t pid)
{
    return count_entries(pid, "task", is_busy) == 0;
}
