/* `refit keygen`. */
#ifndef CLI_KEYGEN_H
#define CLI_KEYGEN_H

#include <stdbool.h>

#define KEY_DIGITS 64

extern const char keygen_usage[];

/* Says why if it fails. */
bool make_key(char key[KEY_DIGITS + 1]);

int keygen_command(int argc, char **argv);

#endif
