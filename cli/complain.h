#ifndef CLI_COMPLAIN_H
#define CLI_COMPLAIN_H

#include <err.h>
#include <stdbool.h>

#define EXIT_USAGE 2

/* Both print "refit: " and a message, and evaluate to false. The second adds errno's text. */
#define complain(...) (warnx(__VA_ARGS__), false)
#define complain_errno(...) (warn(__VA_ARGS__), false)

#endif
