#include "complain.h"
#include "doctor/doctor.h"
#include "keygen.h"
#include "mem.h"
#include "push.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_usage(FILE *out)
{
    fprintf(out, "%s\n%s\n%s\n%s", push_usage, mem_usage, keygen_usage, doctor_usage);
}

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "push") == 0 || strcmp(command, "plan") == 0)
        return push_command(argc - 1, argv + 1);
    if (strcmp(command, "mem") == 0)
        return mem_command(argc - 1, argv + 1);
    if (strcmp(command, "keygen") == 0)
        return keygen_command(argc - 1, argv + 1);
    if (strcmp(command, "doctor") == 0)
        return doctor_command(argc - 1, argv + 1);
    if (strcmp(command, "--version") == 0) {
        puts("refit " REFIT_RELEASE);
        return EXIT_SUCCESS;
    }
    if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (argc > 1)
        warnx("there is no command '%s'", command);
    print_usage(stderr);
    return EXIT_USAGE;
}
