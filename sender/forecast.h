/* The rows of a dry run, as rank 0 collects them and as every rank returns them. */
#ifndef RF_FORECAST_H
#define RF_FORECAST_H

#include "wire/protocol.h"

#include <refit/sender.h>

/* All zeros is an empty one. */
typedef struct rf_forecast {
    RF_ARRAY(refit_plan_row) rows;
    rf_arena names;
    refit_plan plan;
} rf_forecast;

/* Reads the loads of one receiver, as its RF_MSG_ACCEPT gives them. False when out of memory. */
bool rf_forecast_add(rf_forecast *forecast, const char *engine, int receiver, int world_size,
                     rf_reader *body);

void rf_put_forecast(rf_writer *writer, const rf_forecast *forecast);
bool rf_get_forecast(rf_reader *reader, rf_forecast *forecast);

/* Puts the rows in order, and gives them. */
const refit_plan *rf_forecast_finish(rf_forecast *forecast);

void rf_forecast_free(rf_forecast *forecast);

#endif
