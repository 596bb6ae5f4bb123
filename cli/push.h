#ifndef CLI_PUSH_H
#define CLI_PUSH_H

extern const char push_usage[];

/* Runs `refit push` or `refit plan`, whose own name is argv[0], and returns the exit status. */
int push_command(int argc, char **argv);

#endif
