#include "forecast.h"

#include <stdlib.h>
#include <string.h>

static bool add_row(rf_forecast *forecast, const char *engine, int receiver, int sender,
                    rf_reader *body)
{
    rf_load load = rf_get_load(body);
    uint64_t *route_bytes = rf_arena_allocate(&forecast->names, sizeof load.route_bytes);
    refit_plan_row row = {rf_arena_text(&forecast->names, engine, strlen(engine)), receiver, sender,
                          route_bytes, load.staging_bytes};
    if (!row.engine || !route_bytes)
        return false;
    memcpy(route_bytes, load.route_bytes, sizeof load.route_bytes);
    return RF_APPEND(&forecast->rows, row);
}

bool rf_forecast_add(rf_forecast *forecast, const char *engine, int receiver, int world_size,
                     rf_reader *body)
{
    for (size_t left = rf_get_count(body, (size_t)world_size); left > 0; left--)
        if (!add_row(forecast, engine, receiver, (int)rf_get_int(body, 0, world_size - 1), body))
            return false;
    return true;
}

void rf_put_forecast(rf_writer *writer, const rf_forecast *forecast)
{
    RF_EACH (row, &forecast->rows) {
        rf_load load = {.staging_bytes = row->staging_bytes};
        memcpy(load.route_bytes, row->route_bytes, sizeof load.route_bytes);
        rf_put_text(writer, row->engine);
        rf_put_int(writer, row->receiver);
        rf_put_int(writer, row->sender);
        rf_put_load(writer, &load);
    }
}

bool rf_get_forecast(rf_reader *reader, rf_forecast *forecast)
{
    while (!reader->failed && !rf_reader_done(reader)) {
        char engine[REFIT_MAX_NAME_BYTES + 1];
        rf_get_text(reader, engine, sizeof engine);
        int receiver = (int)rf_get_int(reader, 0, REFIT_MAX_RANKS - 1);
        if (!add_row(forecast, engine, receiver, (int)rf_get_int(reader, 0, REFIT_MAX_RANKS - 1),
                     reader))
            return false;
    }
    return true;
}

static int by_place(const void *a, const void *b)
{
    const refit_plan_row *left = a, *right = b;
    int order = strcmp(left->engine, right->engine);
    if (order == 0)
        order = RF_ORDER(left->receiver, right->receiver);
    return order ? order : RF_ORDER(left->sender, right->sender);
}

const refit_plan *rf_forecast_finish(rf_forecast *forecast)
{
    if (forecast->rows.count > 0)
        qsort(forecast->rows.items, forecast->rows.count, sizeof(refit_plan_row), by_place);
    forecast->plan = (refit_plan){forecast->rows.items, forecast->rows.count};
    return &forecast->plan;
}

void rf_forecast_free(rf_forecast *forecast)
{
    free(forecast->rows.items);
    rf_arena_free(&forecast->names);
    *forecast = (rf_forecast){0};
}
