#ifndef CLI_MEM_H
#define CLI_MEM_H

extern const char mem_usage[];

/* Runs `refit mem`, whose own name is argv[0], and returns the exit status. */
int mem_command(int argc, char **argv);

#endif
