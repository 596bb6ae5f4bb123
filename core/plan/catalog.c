#include "plan/catalog.h"

#include "layout/dtype.h"

#include <stdlib.h>
#include <string.h>

static int by_name_then_box(const void *a, const void *b)
{
    const rf_replica *left = a, *right = b;
    int order = strcmp(left->piece->name, right->piece->name);
    if (order == 0)
        order = RF_ORDER(left->piece->box.ndim, right->piece->box.ndim);
    if (order == 0)
        order = rf_box_compare(&left->piece->box, &right->piece->box);
    return order ? order : RF_ORDER(left->sender, right->sender);
}

static bool pieces_agree(const rf_tensor *tensor, rf_problems *problems)
{
    const rf_replica *first = tensor->replicas;
    for (const rf_replica *other = first + 1; other < first + tensor->replica_count; other++) {
        const rf_piece *a = first->piece, *b = other->piece;
        if (a->dtype == b->dtype && rf_piece_same_shape(a, b))
            continue;
        rf_problems_add(problems, RF_CONFLICT,
                        "%s: %s %s on sender rank %u, but %s %s on sender rank %u", a->name,
                        rf_dtype_name(a->dtype), rf_shape_format(a->box.ndim, a->shape).text,
                        first->sender, rf_dtype_name(b->dtype),
                        rf_shape_format(b->box.ndim, b->shape).text, other->sender);
        return false;
    }
    return true;
}

static void group_into_shards(rf_tensor *tensor)
{
    rf_shard *last = NULL;
    for (size_t i = 0; i < tensor->replica_count; i++) {
        rf_replica *replica = &tensor->replicas[i];
        const rf_box *box = &replica->piece->box;
        if (rf_box_volume(box) == 0)
            continue;
        if (!last || rf_box_compare(last->box, box) != 0) {
            last = &tensor->shards[tensor->shard_count++];
            *last = (rf_shard){.box = box, .replicas = replica};
        }
        last->replica_count++;
    }
}

/* The dimension along which the shards are cut finest, so that a search visits the fewest. */
static int finest_axis(const rf_tensor *tensor)
{
    int axis = 0;
    double least_depth = (double)tensor->shard_count;
    for (int dim = 0; dim < tensor->sample->box.ndim; dim++) {
        double depth = 0;
        for (size_t i = 0; i < tensor->shard_count; i++)
            depth +=
                (double)tensor->shards[i].box->extent[dim] / (double)tensor->sample->shape[dim];
        if (depth < least_depth) {
            least_depth = depth;
            axis = dim;
        }
    }
    return axis;
}

static int by_start(const void *a, const void *b, void *axis)
{
    const rf_shard *left = a, *right = b;
    return RF_ORDER(left->box->offset[*(int *)axis], right->box->offset[*(int *)axis]);
}

static void order_shards(rf_tensor *tensor)
{
    if (tensor->sample->box.ndim == 0)
        return;
    tensor->axis = finest_axis(tensor);
    qsort_r(tensor->shards, tensor->shard_count, sizeof(rf_shard), by_start, &tensor->axis);
    int64_t reach = 0;
    for (size_t i = 0; i < tensor->shard_count; i++) {
        reach = RF_MAX(reach, rf_box_end(tensor->shards[i].box, tensor->axis));
        tensor->shards[i].reach = reach;
    }
}

static bool shards_are_disjoint(const rf_tensor *tensor, rf_problems *problems)
{
    for (size_t i = 0; i < tensor->shard_count; i++) {
        const rf_shard *shard = &tensor->shards[i];
        const rf_shard *other = rf_tensor_next_shard(tensor, shard->box, shard);
        if (!other)
            continue;
        rf_problems_add(
            problems, RF_CONFLICT, "%s: %s on sender rank %u overlaps %s on sender rank %u",
            tensor->sample->name, rf_box_format(shard->box).text, shard->replicas->sender,
            rf_box_format(other->box).text, other->replicas->sender);
        return false;
    }
    return true;
}

static void index_tensor(rf_tensor *tensor, rf_problems *problems)
{
    if (pieces_agree(tensor, problems)) {
        group_into_shards(tensor);
        order_shards(tensor);
        if (shards_are_disjoint(tensor, problems))
            return;
    }
    tensor->conflicted = true;
    tensor->shard_count = 0;
}

static refit_status list_replicas(rf_catalog *catalog, const rf_layout *senders,
                                  size_t sender_count, size_t *count, refit_error *error)
{
    size_t total = 0;
    for (size_t sender = 0; sender < sender_count; sender++)
        total += senders[sender].pieces.count;
    catalog->replicas = calloc(total + 1, sizeof(rf_replica));
    catalog->shards = calloc(total + 1, sizeof(rf_shard));
    if (!catalog->replicas || !catalog->shards)
        return rf_fail_memory(error, "a plan");

    rf_replica *next = catalog->replicas;
    for (uint32_t sender = 0; sender < sender_count; sender++)
        for (uint32_t index = 0; index < senders[sender].pieces.count; index++)
            *next++ = (rf_replica){&senders[sender].pieces.items[index], sender, index};
    qsort(catalog->replicas, total, sizeof(rf_replica), by_name_then_box);
    *count = total;
    return REFIT_OK;
}

refit_status rf_catalog_build(rf_catalog *catalog, const rf_layout *senders, size_t sender_count,
                              const rf_skip *skip, rf_problems *problems, refit_error *error)
{
    size_t count;
    RF_TRY(list_replicas(catalog, senders, sender_count, &count, error));
    for (size_t first = 0, end = 0; first < count; first = end) {
        const rf_piece *sample = catalog->replicas[first].piece;
        while (end < count && strcmp(catalog->replicas[end].piece->name, sample->name) == 0)
            end++;
        rf_tensor tensor = {.sample = sample,
                            .replicas = catalog->replicas + first,
                            .replica_count = end - first,
                            .shards = catalog->shards + first};
        if (!rf_skip_matches(skip, sample->name))
            index_tensor(&tensor, problems);
        if (!RF_APPEND(&catalog->tensors, tensor))
            return rf_fail_memory(error, "a plan");
    }
    return REFIT_OK;
}

void rf_catalog_free(rf_catalog *catalog)
{
    free(catalog->tensors.items);
    free(catalog->replicas);
    free(catalog->shards);
}

static int name_against_tensor(const void *name, const void *tensor)
{
    return strcmp(name, ((const rf_tensor *)tensor)->sample->name);
}

const rf_tensor *rf_catalog_find(const rf_catalog *catalog, const char *name)
{
    if (catalog->tensors.count == 0)
        return NULL;
    return bsearch(name, catalog->tensors.items, catalog->tensors.count, sizeof(rf_tensor),
                   name_against_tensor);
}

/* The bytes that two names share at their starts and ends. Names mostly differ in one place: a
 * prefix, a wrapper or a slip. */
static size_t count_shared(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t shorter = RF_MIN(a_length, b_length), front = 0, back = 0;
    while (front < shorter && a[front] == b[front])
        front++;
    while (front + back < shorter && a[a_length - 1 - back] == b[b_length - 1 - back])
        back++;
    return front + back;
}

const char *rf_catalog_nearest_name(const rf_catalog *catalog, const char *name)
{
    const char *nearest = NULL;
    size_t length = strlen(name), most_shared = length / 2, nearest_length = 0;
    RF_EACH (tensor, &catalog->tensors) {
        const char *other = tensor->sample->name;
        size_t other_length = strlen(other),
               shared = count_shared(name, length, other, other_length);
        if (shared > most_shared || (shared == most_shared && other_length < nearest_length)) {
            nearest = other;
            most_shared = shared;
            nearest_length = other_length;
        }
    }
    return nearest;
}

/* The first shard that reaches past the start of `box`; no earlier one can meet it. */
static size_t first_in_reach(const rf_tensor *tensor, const rf_box *box)
{
    size_t low = 0, high = tensor->shard_count;
    while (box->ndim > 0 && low < high) {
        size_t middle = low + (high - low) / 2;
        if (tensor->shards[middle].reach > box->offset[tensor->axis])
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const rf_shard *rf_tensor_next_shard(const rf_tensor *tensor, const rf_box *box,
                                     const rf_shard *previous)
{
    const rf_shard *shard = previous ? previous + 1 : tensor->shards + first_in_reach(tensor, box);
    for (; shard < tensor->shards + tensor->shard_count; shard++) {
        if (box->ndim > 0 && shard->box->offset[tensor->axis] >= rf_box_end(box, tensor->axis))
            break;
        if (rf_box_meets(shard->box, box))
            return shard;
    }
    return NULL;
}
