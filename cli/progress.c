#include "progress.h"

#include <stdio.h>

#define CLEAR_LINE "\r\033[K"
#define FULL_BAR "########################################"

void progress_start(void)
{
    fputs("waiting for the servers...", stderr);
}

void progress_draw(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)context;
    int width = sizeof FULL_BAR - 1;
    double share = done_bytes < total_bytes ? (double)done_bytes / (double)total_bytes : 1;
    fprintf(stderr, CLEAR_LINE "[%-*.*s] %3.0f%%  %.2f of %.2f GB", width, (int)(share * width),
            FULL_BAR, share * 100, (double)done_bytes / 1e9, (double)total_bytes / 1e9);
}

void progress_clear(void)
{
    fputs(CLEAR_LINE, stderr);
}
