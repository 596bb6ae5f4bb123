/* A plan as text. */
#include "base/text.h"

#include <refit/sender.h>
#include <stdlib.h>
#include <string.h>

#define MEGABYTE 1e6
#define LABEL_WIDTH 28

typedef struct sums {
    uint64_t route_bytes[REFIT_ROUTE_COUNT], staging_bytes;
} sums;

static void add(sums *total, const refit_plan_row *row)
{
    for (int route = 0; route < REFIT_ROUTE_COUNT; route++)
        total->route_bytes[route] += row->route_bytes[route];
    total->staging_bytes += row->staging_bytes;
}

/* Ends a line whose label has taken `width` columns. */
static void put_sums(FILE *out, int width, const sums *total)
{
    fprintf(out, "%*s", width < LABEL_WIDTH ? LABEL_WIDTH - width : 0, "");
    for (int route = 0; route < REFIT_ROUTE_COUNT; route++)
        fprintf(out, " %11.3f", (double)total->route_bytes[route] / MEGABYTE);
    fprintf(out, " %11.3f\n", (double)total->staging_bytes / MEGABYTE);
}

static void put_senders(FILE *out, const refit_plan *plan)
{
    for (int32_t sender = 0, next; sender < REFIT_MAX_RANKS; sender = next) {
        sums total = {0};
        bool sends = false;
        next = REFIT_MAX_RANKS;
        for (const refit_plan_row *row = plan->rows; row < plan->rows + plan->count; row++) {
            if (row->sender == sender)
                add(&total, row);
            sends |= row->sender == sender;
            next = row->sender > sender && row->sender < next ? row->sender : next;
        }
        if (sends)
            put_sums(out, fprintf(out, "sender rank %d", sender), &total);
    }
}

static void put_receivers(FILE *out, const refit_plan *plan)
{
    sums total = {0};
    for (size_t index = 0; index < plan->count; index++) {
        const refit_plan_row *row = &plan->rows[index];
        add(&total, row);
        if (index + 1 < plan->count && row[1].receiver == row->receiver &&
            strcmp(row[1].engine, row->engine) == 0)
            continue;
        put_sums(out, fprintf(out, "engine '%s' rank %d", row->engine, row->receiver), &total);
        total = (sums){0};
    }
}

static void put_plan(FILE *out, const void *subject)
{
    const refit_plan *plan = subject;
    fprintf(out, "%-*s", LABEL_WIDTH, "MB");
    for (int route = 0; route < REFIT_ROUTE_COUNT; route++)
        fprintf(out, " %11s", refit_route_name((refit_route)route));
    fprintf(out, " %11s\n", "staging");
    sums total = {0};
    for (size_t index = 0; index < plan->count; index++)
        add(&total, &plan->rows[index]);
    if (plan->count > 0) {
        put_senders(out, plan);
        put_receivers(out, plan);
    }
    put_sums(out, fprintf(out, "all"), &total);
}

char *refit_plan_format(const refit_plan *plan)
{
    return rf_text_of(put_plan, plan);
}
