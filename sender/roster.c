#include "roster.h"

#include <stdlib.h>
#include <string.h>

refit_status rf_roster_init(rf_roster *roster, int world_size, refit_error *error)
{
    roster->ranks = calloc((size_t)world_size, sizeof *roster->ranks);
    roster->world_size = world_size;
    return roster->ranks ? REFIT_OK : rf_fail_memory(error, "a sender");
}

static void free_engine(rf_engine *engine)
{
    free(engine->members);
    free(engine->legs.items);
    free(engine);
}

void rf_roster_free(rf_roster *roster)
{
    RF_EACH (engine, &roster->engines)
        free_engine(*engine);
    free(roster->engines.items);
    free(roster->ranks);
}

static void reset_engine(rf_engine *engine)
{
    engine->phase = RF_PHASE_OUTSIDE;
    engine->needs_check = false;
    engine->legs.count = 0;
    engine->contest[0] = '\0';
    rf_problems_clear(&engine->problems);
    for (int rank = 0; rank < engine->world_size; rank++)
        engine->members[rank] = (rf_member){.link = engine->members[rank].link};
}

void rf_roster_reset(rf_roster *roster)
{
    for (int rank = 0; rank < roster->world_size; rank++) {
        rf_trainer_rank *trainer = &roster->ranks[rank];
        *trainer =
            (rf_trainer_rank){.link = trainer->link,
                              .contact = trainer->contact,
                              .ticket = trainer->ticket + (trainer->paired || !trainer->link),
                              .paired = trainer->paired && trainer->link,
                              .missed = trainer->missed};
    }
    for (size_t index = roster->engines.count; index-- > 0;) {
        rf_engine *engine = roster->engines.items[index];
        reset_engine(engine);
        if (rf_engine_is_empty(engine)) {
            free_engine(engine);
            RF_REMOVE(&roster->engines, index);
        }
    }
}

int rf_roster_find_rank(const rf_roster *roster, const rf_link *link)
{
    for (int rank = 0; rank < roster->world_size; rank++)
        if (roster->ranks[rank].link == link)
            return rank;
    return -1;
}

rf_seat rf_roster_find_seat(const rf_roster *roster, const rf_link *link)
{
    RF_EACH (engine, &roster->engines)
        for (int rank = 0; rank < (*engine)->world_size; rank++)
            if ((*engine)->members[rank].link == link)
                return (rf_seat){*engine, &(*engine)->members[rank]};
    return (rf_seat){0};
}

rf_engine *rf_roster_engine(rf_roster *roster, const char *name)
{
    RF_EACH (engine, &roster->engines)
        if (strcmp((*engine)->name, name) == 0)
            return *engine;
    rf_engine *engine = calloc(1, sizeof *engine);
    if (!engine || !RF_APPEND(&roster->engines, engine)) {
        free(engine);
        return NULL;
    }
    rf_append(engine->name, sizeof engine->name, "%s", name);
    return engine;
}

static bool is_present(const rf_member *member)
{
    return member->link && !rf_link_hung_up(member->link);
}

int rf_engine_count_present(const rf_engine *engine)
{
    int count = 0;
    for (int rank = 0; rank < engine->world_size; rank++)
        count += is_present(&engine->members[rank]);
    return count;
}

int rf_roster_count_present(const rf_roster *roster)
{
    int count = 0;
    RF_EACH (engine, &roster->engines)
        count += rf_engine_count_present(*engine);
    return count;
}

bool rf_engine_is_empty(const rf_engine *engine)
{
    for (int rank = 0; rank < engine->world_size; rank++)
        if (engine->members[rank].link)
            return false;
    return true;
}

bool rf_engine_has_reached(const rf_engine *engine, rf_stage stage)
{
    for (int rank = 0; rank < engine->world_size; rank++)
        if (engine->members[rank].stage < stage)
            return false;
    return true;
}

refit_status rf_engine_seat(rf_engine *engine, rf_link *link, int rank, int world_size,
                            refit_error *error)
{
    if (rf_engine_is_empty(engine) && !rf_engine_is_busy(engine)) {
        rf_member *members = calloc((size_t)world_size, sizeof *members);
        if (!members)
            return rf_fail_memory(error, "an engine");
        free(engine->members);
        engine->members = members;
        engine->world_size = world_size;
    }
    if (world_size != engine->world_size)
        return rf_fail(error, REFIT_MISMATCH,
                       "the receivers of engine '%.100s' give world_size as both %d and %d",
                       engine->name, engine->world_size, world_size);
    if (engine->members[rank].link)
        return rf_fail(error, REFIT_MISMATCH,
                       "two receivers claim rank %d of engine '%.100s'; give each its own rank, "
                       "and each replica its own engine name",
                       rank, engine->name);
    engine->members[rank].link =
        link; /* the seat keeps its stage, so no update waits for it twice */
    return REFIT_OK;
}

rf_label rf_seat_label(rf_seat seat)
{
    rf_label label = {""};
    rf_append(label.text, sizeof label.text, "receiver rank %d of engine '%.100s'",
              (int)(seat.member - seat.engine->members), seat.engine->name);
    return label;
}

rf_label rf_engine_absent(const rf_engine *engine)
{
    rf_label label = {""};
    for (int rank = 0; rank < engine->world_size; rank++)
        if (!is_present(&engine->members[rank]))
            rf_append(label.text, sizeof label.text, "%s%d", label.text[0] ? ", " : "", rank);
    return label;
}
