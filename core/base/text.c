#include "base/text.h"

#include <stdbool.h>
#include <stdlib.h>

char *rf_text_of(void (*put)(FILE *out, const void *subject), const void *subject)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    put(out, subject);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
