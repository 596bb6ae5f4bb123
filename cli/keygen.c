#include "keygen.h"

#include "complain.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char keygen_usage[] =
    "usage: refit keygen\n"
    "\n"
    "keygen prints a new key for a tcp:// endpoint. Give it to every rank in REFIT_KEY.\n";

bool make_key(char key[KEY_DIGITS + 1])
{
    unsigned char secret[KEY_DIGITS / 2];
    if (getentropy(secret, sizeof secret) != 0)
        return complain("making a key: %s", strerror(errno));
    for (size_t index = 0; index < sizeof secret; index++)
        snprintf(key + 2 * index, 3, "%02x", secret[index]);
    return true;
}

int keygen_command(int argc, char **argv)
{
    if (argc > 1) {
        bool help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
        fputs(keygen_usage, help ? stdout : stderr);
        return help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    char key[KEY_DIGITS + 1];
    return make_key(key) && puts(key) >= 0 && fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
