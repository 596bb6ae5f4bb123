#include "wire/protocol.h"

#include "base/error.h"
#include "copy/table.h"
#include "layout/dtype.h"

#include <string.h>

rf_writer rf_message_start(rf_message_type type, uint64_t ticket)
{
    rf_writer writer = {0};
    rf_put_int(&writer, type);
    rf_put_u64(&writer, ticket);
    return writer;
}

refit_status rf_fail_malformed(refit_error *error, const char *what)
{
    return rf_fail(error, REFIT_PEER, "a peer sent a malformed %s", what);
}

rf_writer rf_failure_message(uint64_t ticket, refit_status status, bool refusal, const char *text)
{
    rf_writer writer = rf_message_start(RF_MSG_FAILED, ticket);
    rf_put_int(&writer, status);
    rf_put_int(&writer, refusal);
    rf_put_text(&writer, text);
    return writer;
}

refit_status rf_get_failure(rf_reader *reader, bool *refusal, refit_error *error)
{
    refit_status status = (refit_status)rf_get_int(reader, 0, UINT8_MAX);
    bool refuses = rf_get_int(reader, 0, 1);
    rf_get_text(reader, error->message, sizeof error->message);
    if (refusal)
        *refusal = refuses;
    if (!rf_reader_done(reader))
        return rf_fail_malformed(error, "report of a failure");
    return status == REFIT_MISMATCH || status == REFIT_TIMEOUT ? status : REFIT_PEER;
}

void rf_put_region(rf_writer *writer, rf_region_name region)
{
    rf_put_u64(writer, region.id);
    rf_put_u64(writer, region.bytes);
}

rf_region_name rf_get_region(rf_reader *reader)
{
    uint64_t id = (uint64_t)rf_get_int(reader, 1, INT64_MAX);
    return (rf_region_name){id, (uint64_t)rf_get_int(reader, 1, REFIT_MAX_TENSOR_BYTES)};
}

static void put_patterns(rf_writer *writer, const rf_patterns *patterns)
{
    rf_put_u64(writer, patterns->count);
    RF_EACH (pattern, patterns)
        rf_put_text(writer, *pattern);
}

static refit_status get_patterns(rf_reader *reader, rf_patterns *patterns, refit_error *error)
{
    for (size_t left = rf_get_count(reader, REFIT_MAX_SKIP_PATTERNS); left > 0; left--) {
        char pattern[REFIT_MAX_NAME_BYTES + 1];
        rf_get_text(reader, pattern, sizeof pattern);
        RF_TRY(rf_patterns_add(patterns, &(const char *){pattern}, 1, error));
    }
    return REFIT_OK;
}

void rf_put_skip(rf_writer *writer, const rf_skip *skip)
{
    put_patterns(writer, &skip->names);
    put_patterns(writer, &skip->only);
}

refit_status rf_get_skip(rf_reader *reader, rf_skip *skip, refit_error *error)
{
    RF_TRY(get_patterns(reader, &skip->names, error));
    return get_patterns(reader, &skip->only, error);
}

void rf_put_terms(rf_writer *writer, const rf_terms *terms)
{
    rf_put_int(writer, terms->supplied);
    rf_put_u64(writer, terms->suppliers);
    rf_put_int(writer, terms->access);
    rf_put_u64(writer, terms->shares);
    rf_put_int(writer, terms->takes_rest);
    rf_put_int(writer, terms->rest_processor);
}

rf_terms rf_get_terms(rf_reader *reader)
{
    rf_terms terms;
    terms.supplied = rf_get_int(reader, 0, 1);
    terms.suppliers = (uint64_t)rf_get_int(reader, 1, REFIT_MAX_RANKS);
    terms.access = (rf_access)rf_get_int(reader, RF_ACCESS_NONE, RF_ACCESS_OWN);
    terms.shares = (uint64_t)rf_get_int(reader, 1, INT32_MAX);
    terms.takes_rest = rf_get_int(reader, 0, 1);
    terms.rest_processor = (rf_processor)rf_get_int(reader, RF_CPU, RF_GPU);
    reader->failed |= terms.access == RF_ACCESS_RELAY;
    return terms;
}

uint64_t rf_portion_bytes(const rf_piece *piece)
{
    return rf_round_up(RF_MAX(rf_piece_bytes(piece), 1), RF_TABLE_ALIGN);
}

static void put_routes(rf_writer *writer, const uint64_t *route_bytes)
{
    for (int route = 0; route < REFIT_ROUTE_COUNT; route++)
        rf_put_u64(writer, route_bytes[route]);
}

static void add_routes(rf_reader *reader, uint64_t *route_bytes)
{
    for (int route = 0; route < REFIT_ROUTE_COUNT; route++)
        route_bytes[route] += rf_get_u64(reader);
}

void rf_put_load(rf_writer *writer, const rf_load *load)
{
    put_routes(writer, load->route_bytes);
    rf_put_u64(writer, load->staging_bytes);
}

rf_load rf_get_load(rf_reader *reader)
{
    rf_load load = {0};
    add_routes(reader, load.route_bytes);
    load.staging_bytes = rf_get_u64(reader);
    return load;
}

void rf_put_contact(rf_writer *writer, const rf_contact *contact)
{
    rf_put_text(writer, contact->host);
    rf_put_int(writer, contact->port);
}

rf_contact rf_get_contact(rf_reader *reader)
{
    rf_contact contact = {0};
    rf_get_text(reader, contact.host, sizeof contact.host);
    contact.port = (int)rf_get_int(reader, 0, UINT16_MAX);
    return contact;
}

void rf_put_card(rf_writer *writer, const rf_card *card)
{
    rf_put_u64(writer, card->uuid[0]);
    rf_put_u64(writer, card->uuid[1]);
    rf_put_u64(writer, card->beacon);
    rf_put_u64(writer, card->nccl_version);
    rf_put_u64(writer, card->nccl_seat);
}

rf_card rf_get_card(rf_reader *reader)
{
    rf_card card;
    card.uuid[0] = rf_get_u64(reader);
    card.uuid[1] = rf_get_u64(reader);
    card.beacon = rf_get_u64(reader);
    card.nccl_version = rf_get_u64(reader);
    card.nccl_seat = rf_get_u64(reader);
    return card;
}

void rf_put_legs(rf_writer *writer, const rf_legs *legs)
{
    rf_put_u64(writer, legs->count);
    RF_EACH (leg, legs) {
        rf_put_u64(writer, leg->plan_id);
        rf_put_int(writer, leg->source);
        rf_put_int(writer, leg->relay);
        rf_put_u64(writer, leg->begin);
        rf_put_u64(writer, leg->end);
        rf_put_u64(writer, leg->slot);
    }
}

static uint64_t get_position(rf_reader *reader, uint64_t least)
{
    uint64_t position = (uint64_t)rf_get_int(reader, (int64_t)least, RF_TABLE_MAX_BYTES);
    reader->failed |= position % RF_TABLE_ALIGN != 0;
    return position;
}

bool rf_get_legs(rf_reader *reader, int world_size, rf_legs *legs)
{
    for (size_t left = rf_get_count(reader, SIZE_MAX); left > 0; left--) {
        rf_leg leg = {.plan_id = rf_get_u64(reader)};
        leg.source = (int)rf_get_int(reader, 0, world_size - 1);
        leg.relay = (int)rf_get_int(reader, 0, world_size - 1);
        leg.begin = get_position(reader, 0);
        leg.end = get_position(reader, leg.begin + 1);
        leg.slot = get_position(reader, 1);
        reader->failed |= leg.source == leg.relay;
        if (reader->failed)
            break;
        if (!RF_APPEND(legs, leg))
            return false;
    }
    return true;
}

static void put_numbers(rf_writer *writer, int ndim, const int64_t *numbers)
{
    for (int dim = 0; dim < ndim; dim++)
        rf_put_int(writer, numbers[dim]);
}

static void get_numbers(rf_reader *reader, int ndim, int64_t *numbers)
{
    for (int dim = 0; dim < ndim; dim++)
        numbers[dim] = rf_get_int(reader, 0, REFIT_MAX_TENSOR_BYTES);
}

void rf_put_piece(rf_writer *writer, const rf_piece *piece)
{
    int ndim = piece->box.ndim;
    rf_put_text(writer, piece->name);
    rf_put_int(writer, piece->dtype);
    rf_put_int(writer, piece->processor);
    rf_put_int(writer, ndim);
    put_numbers(writer, ndim, piece->shape);
    put_numbers(writer, ndim, piece->box.offset);
    put_numbers(writer, ndim, piece->box.extent);
    rf_put_int(writer, piece->tie);
    rf_put_int(writer, piece->region + 1);
    if (piece->region != RF_NO_REGION) {
        rf_put_u64(writer, piece->region_offset);
        put_numbers(writer, ndim, piece->stride);
    }
}

void rf_put_layout(rf_writer *writer, const rf_layout *layout)
{
    rf_put_u64(writer, layout->regions.count);
    RF_EACH (region, &layout->regions)
        rf_put_region(writer, *region);
    rf_put_u64(writer, layout->pieces.count);
    RF_EACH (piece, &layout->pieces)
        rf_put_piece(writer, piece);
}

refit_status rf_get_piece(rf_reader *reader, rf_layout *layout, refit_error *error)
{
    char name[REFIT_MAX_NAME_BYTES + 1];
    refit_piece given = {.name = name};
    rf_get_text(reader, name, sizeof name);
    given.dtype = (refit_dtype)rf_get_int(reader, 0, UINT16_MAX);
    given.memory = rf_get_int(reader, RF_CPU, RF_GPU) == RF_GPU ? REFIT_CUDA : REFIT_HOST;
    given.ndim = (int32_t)rf_get_int(reader, 0, REFIT_MAX_DIMS);
    get_numbers(reader, given.ndim, given.shape);
    get_numbers(reader, given.ndim, given.offset);
    get_numbers(reader, given.ndim, given.extent);
    int64_t tie = rf_get_int(reader, 0, (int64_t)layout->pieces.count);
    int64_t region = rf_get_int(reader, 0, (int64_t)layout->regions.count) - 1;
    int64_t offset = 0;
    if (region != RF_NO_REGION) {
        offset = rf_get_int(reader, 0, REFIT_MAX_TENSOR_BYTES);
        get_numbers(reader, given.ndim, given.stride);
    }
    if (reader->failed)
        return rf_fail_malformed(error, "layout");
    refit_status status = rf_layout_append(layout, &given, error);
    if (status != REFIT_OK)
        return status == REFIT_INVALID ? REFIT_PEER : status;

    rf_piece *piece = &layout->pieces.items[layout->pieces.count - 1];
    piece->tie = (uint32_t)tie;
    piece->region = (int32_t)region;
    piece->region_offset = (uint64_t)offset;
    if (region != RF_NO_REGION &&
        piece->region_offset + rf_piece_span(piece) > layout->regions.items[region].bytes)
        return rf_fail(error, REFIT_PEER, "a sender placed '%s' outside its region", name);
    return REFIT_OK;
}

refit_status rf_get_layout(rf_reader *reader, rf_layout *layout, refit_error *error)
{
    for (size_t left = rf_get_count(reader, REFIT_MAX_PIECES); left > 0 && !reader->failed; left--)
        if (!RF_APPEND(&layout->regions, rf_get_region(reader)))
            return rf_fail_memory(error, "a layout");
    for (size_t left = rf_get_count(reader, REFIT_MAX_PIECES); left > 0; left--)
        RF_TRY(rf_get_piece(reader, layout, error));
    return reader->failed ? rf_fail_malformed(error, "layout") : REFIT_OK;
}

void rf_put_claims(rf_writer *writer, const rf_claims *claims)
{
    rf_put_u64(writer, claims->count);
    RF_EACH (claim, claims) {
        rf_put_int(writer, claim->source);
        rf_put_int(writer, claim->kind);
        rf_put_int(writer, claim->lane);
        rf_put_int(writer, claim->dtype);
        put_numbers(writer, claim->box.ndim, claim->box.offset);
        put_numbers(writer, claim->box.ndim, claim->box.extent);
    }
}

static refit_status get_claim(rf_reader *reader, const rf_layout *layout, rf_claim *claim,
                              rf_arena *arena, refit_error *error)
{
    claim->source = (uint32_t)rf_get_int(reader, 0, (int64_t)layout->pieces.count - 1);
    claim->kind = (rf_claim_kind)rf_get_int(reader, 0, RF_CLAIM_KINDS - 1);
    claim->lane = (rf_lane)rf_get_int(reader, 0, RF_LANE_GATHER);
    claim->dtype = (refit_dtype)rf_get_int(reader, 0, UINT16_MAX);
    if (reader->failed)
        return rf_fail_malformed(error, "claim");

    const rf_piece *piece = &layout->pieces.items[claim->source];
    if (!rf_box_allocate(&claim->box, piece->box.ndim, arena))
        return rf_fail_memory(error, "a receiver's claims");
    get_numbers(reader, claim->box.ndim, claim->box.offset);
    get_numbers(reader, claim->box.ndim, claim->box.extent);
    if (reader->failed || !rf_box_contains(&piece->box, &claim->box) ||
        rf_box_volume(&claim->box) == 0 || !rf_dtype_casts(piece->dtype, claim->dtype) ||
        (claim->kind == RF_CLAIM_BUCKET && rf_lanes[claim->lane].packer != piece->processor))
        return rf_fail_malformed(error, "claim");
    return REFIT_OK;
}

refit_status rf_get_claims(rf_reader *reader, const rf_layout *layout, rf_claims *claims,
                           rf_arena *arena, refit_error *error)
{
    for (size_t left = rf_get_count(reader, SIZE_MAX); left > 0; left--) {
        rf_claim claim = {0};
        RF_TRY(get_claim(reader, layout, &claim, arena, error));
        if (!RF_APPEND(claims, claim))
            return rf_fail_memory(error, "a receiver's claims");
    }
    return reader->failed ? rf_fail_malformed(error, "claim") : REFIT_OK;
}

void rf_put_problems(rf_writer *writer, const rf_problems *problems)
{
    for (int kind = 0; kind < RF_PROBLEM_KINDS; kind++) {
        rf_put_text(writer, problems->kinds[kind].lines);
        rf_put_int(writer, problems->kinds[kind].unlisted);
    }
}

void rf_get_problems(rf_reader *reader, rf_problems *problems)
{
    rf_problems theirs;
    for (int kind = 0; kind < RF_PROBLEM_KINDS; kind++) {
        rf_problem_list *list = &theirs.kinds[kind];
        rf_get_text(reader, list->lines, sizeof list->lines);
        list->unlisted = rf_get_int(reader, 0, INT32_MAX);
        reader->failed |= list->lines[0] && list->lines[strlen(list->lines) - 1] != '\n';
    }
    rf_problems_merge(problems, &theirs);
}

void rf_put_tally(rf_writer *writer, const rf_tally *tally)
{
    put_routes(writer, tally->route_bytes);
    rf_put_int(writer, tally->receivers);
    for (int phase = 0; phase < REFIT_PHASE_COUNT; phase++)
        rf_put_int(writer, (int64_t)(tally->phase_seconds[phase] * 1e9));
    rf_put_text(writer, tally->why);
}

void rf_get_tally(rf_reader *reader, rf_tally *tally)
{
    add_routes(reader, tally->route_bytes);
    tally->receivers += (int32_t)rf_get_int(reader, 0, INT32_MAX - tally->receivers);
    for (int phase = 0; phase < REFIT_PHASE_COUNT; phase++)
        tally->phase_seconds[phase] = (double)rf_get_int(reader, 0, INT64_MAX / 2) * 1e-9;
    char why[sizeof tally->why];
    rf_get_text(reader, why, sizeof why);
    if (!tally->why[0])
        memcpy(tally->why, why, strlen(why) + 1);
}
