#include "nccl.h"

#include "children.h"
#include "finding.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LIBRARY "libnccl.so.2"
#define OLDEST_VERSION 21400

typedef struct nccl {
    char path[PATH_MAX];
    int version;
} nccl;

static refit_status read_version(void *state, int index, refit_error *error)
{
    (void)index;
    nccl *found = state;
    void *library = dlopen(found->path, RTLD_NOW);
    int (*get_version)(int *) = library ? dlsym(library, "ncclGetVersion") : NULL;
    if (!get_version)
        return explain(error, "%s", dlerror());
    get_version(&found->version);
    return found->version < OLDEST_VERSION ? explain(error, "%s is older than 2.14", found->path)
                                           : REFIT_OK;
}

/* PyTorch's, if pip put this command in the same environment. Otherwise the system's. */
static void guess_path(nccl *found)
{
    char program[PATH_MAX] = "", pattern[2 * PATH_MAX];
    glob_t matches = {0};
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) {
        snprintf(pattern, sizeof pattern, "%s/lib/python*/*-packages/nvidia/nccl/lib/" LIBRARY,
                 dirname(dirname(program)));
        glob(pattern, 0, NULL, &matches);
    }
    snprintf(found->path, sizeof found->path, "%s",
             matches.gl_pathc > 0 ? matches.gl_pathv[0] : LIBRARY);
    globfree(&matches);
}

bool find_nccl(void)
{
    const char *given = getenv("REFIT_NCCL");
    nccl found = {0};
    if (given)
        snprintf(found.path, sizeof found.path, "%s", given);
    else
        guess_path(&found);
    refit_error error;
    if (!run_children(read_version, 1, &found, sizeof found, &error)) {
        print_finding(given ? VERDICT_FAILED : VERDICT_NOTE, "NCCL", "%s: %s",
                      given ? "REFIT_NCCL cannot be used" : "not found", error.message);
        print_remedy("set REFIT_NCCL to the path of a " LIBRARY ", such as PyTorch's; a process "
                     "that has imported PyTorch needs no setting");
        return false;
    }
    print_finding(VERDICT_OK, "NCCL", "%d.%d.%d, in %s%s", found.version / 10000,
                  found.version / 100 % 100, found.version % 100, found.path,
                  given ? "" : "; a process that has not loaded it needs that in REFIT_NCCL");
    return setenv("REFIT_NCCL", found.path, 1) == 0;
}
