#include "push.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "push") == 0)
        return push_command(argc - 1, argv + 1);
    if (strcmp(command, "--version") == 0) {
        puts("refit " REFIT_RELEASE);
        return EXIT_SUCCESS;
    }
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0) {
        fputs(push_usage, stdout);
        return EXIT_SUCCESS;
    }
    if (argc > 1)
        warnx("there is no command '%s'", command);
    fputs(push_usage, stderr);
    return EXIT_USAGE;
}
