#include "prepare.h"

#include "memory/lease.h"
#include "memory/ring.h"

#include <stdlib.h>
#include <unistd.h>

/* Makes `mapping` the origin's region of that name, unless it is that already. */
static refit_status collect(rf_session *session, rf_origin *origin, rf_region_name name,
                            rf_mapping *mapping, refit_error *error)
{
    if (mapping->id == name.id && mapping->bytes == name.bytes)
        return REFIT_OK;
    const rf_memory *memory = session->node.memory;
    rf_link *link = &origin->link;
    memory->release(mapping);
    link->granted = 0;
    rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_WANT, name.id, 0}, -1);
    RF_AWAIT(session, link->granted == name.id, "mapping a region", error);
    rf_node_progress(&session->node);

    int handle = link->granted_handle;
    link->granted_handle = -1;
    if (handle < 0)
        return rf_fail(error, REFIT_PEER,
                       "no descriptor came for a region of sender rank %td: it was freed, or one "
                       "side has too many open files",
                       origin - session->origins.items);
    refit_status status = memory->import(handle, name, mapping, error);
    close(handle);
    return status;
}

static refit_status await_replies(rf_session *session, const char *doing, refit_error *error)
{
    RF_EACH (origin, &session->origins)
        RF_AWAIT(session, !origin->awaited, doing, error);
    return REFIT_OK;
}

static refit_status dial(rf_session *session, int rank, refit_error *error)
{
    rf_link *link = &session->origins.items[rank].link;
    if (rf_link_is_open(link))
        return REFIT_OK;
    RF_TRY(rf_link_dial(link, session->node.zmq, &session->node.endpoint, rank, error));
    if (!rf_link_is_open(link))
        return rf_fail(error, REFIT_PEER, "sender rank %d is not listening at %s", rank,
                       rf_endpoint_url(&session->node.endpoint, rank).text);
    return REFIT_OK;
}

static refit_status learn_layouts(rf_session *session, refit_error *error)
{
    RF_EACH (origin, &session->origins) {
        RF_TRY(dial(session, (int)(origin - session->origins.items), error));
        if (origin->layout_id == origin->offered_layout_id)
            continue;
        rf_schedule_free(&session->schedule);
        RF_TRY(rf_origin_ask(origin, rf_message_start(RF_MSG_DESCRIBE, origin->ticket),
                             RF_MSG_LAYOUT, error));
    }
    return await_replies(session, "reading the senders' layouts", error);
}

static refit_status map_region(rf_session *session, rf_origin *origin, rf_region_name name,
                               refit_error *error)
{
    if (rf_origin_find_region(origin, name))
        return REFIT_OK;
    rf_mapping mapping = {0};
    RF_TRY(collect(session, origin, name, &mapping, error));
    if (RF_APPEND(&origin->regions, mapping))
        return REFIT_OK;
    session->node.memory->release(&mapping);
    return rf_fail_memory(error, "a mapping");
}

/* Maps the lease, and only those regions that the claims read. */
static refit_status map_origin(rf_session *session, rf_origin *origin, const rf_claims *claims,
                               refit_error *error)
{
    const rf_layout *layout = &origin->layout;
    if (origin->lease_name.bytes != RF_LEASE_BYTES)
        return rf_fail_malformed(error, "lease");
    RF_TRY(collect(session, origin, origin->lease_name, &origin->lease, error));
    RF_EACH (claim, claims)
        if (claim->kind == RF_CLAIM_DIRECT)
            RF_TRY(map_region(session, origin,
                              layout->regions.items[layout->pieces.items[claim->source].region],
                              error));
    return REFIT_OK;
}

static refit_status send_claims(const rf_schedule *schedule, rf_origin *origin, size_t sender,
                                refit_error *error)
{
    rf_writer message = rf_message_start(RF_MSG_CLAIM, origin->ticket);
    rf_put_u64(&message, schedule->id);
    rf_put_claims(&message, &schedule->plan.claims[sender]);
    return rf_origin_ask(origin, message, RF_MSG_CLAIMED, error);
}

static refit_status make_schedule(rf_session *session, rf_problems *problems, refit_error *error)
{
    rf_schedule *schedule = &session->schedule;
    rf_origins *origins = &session->origins;
    const rf_holdings *holdings = &session->node.holdings;
    RF_TRY(rf_schedule_plan(schedule, holdings, origins, session->offer.seat, problems, error));
    rf_node_progress(&session->node);
    for (size_t sender = 0; sender < origins->count; sender++) {
        rf_origin *origin = &origins->items[sender];
        rf_origin_drop_stale_regions(origin, session->node.memory);
        session->node.memory->release(&origin->ring); /* new claims need a new ring */
        origin->ring_receivers = 0;
        RF_TRY(send_claims(schedule, origin, sender, error));
    }
    for (size_t sender = 0; sender < origins->count; sender++)
        RF_TRY(map_origin(session, &origins->items[sender], &schedule->plan.claims[sender], error));
    RF_TRY(rf_schedule_build(schedule, &holdings->layout, origins, error));
    return await_replies(session, "sending the plan", error);
}

/* Adds an origin's digests to the sums of the target pieces that they are for. */
static bool add_digests(const rf_origin *origin, const rf_claims *claims, uint64_t *sums)
{
    size_t next = 0;
    RF_EACH (claim, claims) {
        if (claim->kind != RF_CLAIM_DIGEST)
            continue;
        if (next == origin->digests.count)
            return false;
        sums[claim->target] += origin->digests.items[next++];
    }
    return next == origin->digests.count;
}

static refit_status judge_digests(const rf_session *session, uint64_t *sums, rf_problems *problems,
                                  refit_error *error)
{
    const rf_plan *plan = &session->schedule.plan;
    const rf_piece *pieces = session->node.holdings.layout.pieces.items;
    for (size_t sender = 0; sender < plan->sender_count; sender++)
        if (!add_digests(&session->origins.items[sender], &plan->claims[sender], sums))
            return rf_fail_malformed(error, "list of digests");
    RF_EACH (pair, &plan->comparisons)
        if (sums[pair->written] != sums[pair->other])
            rf_problems_add(problems, RF_CONFLICT,
                            "%s and %s are tied in the engine, but differ in the trainer",
                            pieces[pair->written].name, pieces[pair->other].name);
    return REFIT_OK;
}

static refit_status compare_ties(rf_session *session, rf_problems *problems, refit_error *error)
{
    if (session->schedule.plan.comparisons.count == 0)
        return REFIT_OK;
    RF_EACH (origin, &session->origins)
        RF_TRY(rf_origin_ask(origin, rf_message_start(RF_MSG_DIGEST, origin->ticket),
                             RF_MSG_DIGESTS, error));
    RF_TRY(await_replies(session, "comparing tied weights", error));

    uint64_t *sums = calloc(session->node.holdings.layout.pieces.count, sizeof *sums);
    if (!sums)
        return rf_fail_memory(error, "digests");
    refit_status status = judge_digests(session, sums, problems, error);
    free(sums);
    return status;
}

static refit_status map_ring(rf_session *session, rf_origin *origin, refit_error *error)
{
    if (origin->ring_name.bytes % ((uint64_t)RF_RING_SLOTS * RF_TABLE_ALIGN) != 0)
        return rf_fail_malformed(error, "ring");
    RF_TRY(collect(session, origin, origin->ring_name, &origin->ring, error));
    origin->ring_receivers = session->offer.receivers;
    return REFIT_OK;
}

static bool needs_ring(const rf_session *session, const rf_origin *origin)
{
    return session->schedule.unpacking[origin - session->origins.items].end > 0 &&
           origin->ring_receivers != session->offer.receivers;
}

/* A sender's staging is shared among the receivers, so the rings change when their number does. */
static refit_status fetch_rings(rf_session *session, refit_error *error)
{
    RF_EACH (origin, &session->origins) {
        if (!needs_ring(session, origin))
            continue;
        origin->ring_receivers = 0;
        rf_writer fetch = rf_message_start(RF_MSG_FETCH, origin->ticket);
        rf_put_int(&fetch, session->offer.receivers);
        RF_TRY(rf_origin_ask(origin, fetch, RF_MSG_RING, error));
    }
    RF_TRY(await_replies(session, "asking for rings", error));
    RF_EACH (origin, &session->origins)
        if (needs_ring(session, origin))
            RF_TRY(map_ring(session, origin, error));
    return REFIT_OK;
}

refit_status rf_prepare(rf_session *session, rf_problems *problems, refit_error *error)
{
    rf_node *node = &session->node;
    RF_TRY(rf_holdings_refresh(&node->holdings, &node->hooks, error));
    rf_node_progress(node);
    RF_TRY(learn_layouts(session, error));
    if (!session->schedule.approved || session->schedule.holdings_serial != node->holdings.serial)
        RF_TRY(make_schedule(session, problems, error));
    RF_TRY(compare_ties(session, problems, error));
    return rf_problems_any(problems) ? REFIT_OK : fetch_rings(session, error);
}
