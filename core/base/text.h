/* Making text of any length. */
#ifndef RF_TEXT_H
#define RF_TEXT_H

#include <stdio.h>

/* Returns what `put` prints, for the caller to free(), or NULL when out of memory. */
char *rf_text_of(void (*put)(FILE *out, const void *subject), const void *subject);

#endif
