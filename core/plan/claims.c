#include "plan/claims.h"

#include <stdlib.h>

/* The claimed boxes, grouped by source piece. A claim on a tied piece counts for the first. */
typedef struct grouping {
    const rf_box **boxes;
    size_t *ends; /* a piece's boxes end at ends[piece], and start where the one before ends */
} grouping;

static bool group_by_piece(grouping *groups, const rf_layout *layout, const rf_claims *const *ranks,
                           size_t rank_count)
{
    const rf_piece *pieces = layout->pieces.items;
    size_t *next = groups->ends = calloc(layout->pieces.count + 1, sizeof(size_t));
    if (!next)
        return false;
    for (size_t rank = 0; rank < rank_count; rank++)
        RF_EACH (claim, ranks[rank])
            next[pieces[claim->source].tie + 1]++;
    for (size_t piece = 0; piece < layout->pieces.count; piece++)
        next[piece + 1] += next[piece];

    groups->boxes = calloc(next[layout->pieces.count] + 1, sizeof(const rf_box *));
    if (!groups->boxes)
        return false;
    for (size_t rank = 0; rank < rank_count; rank++)
        RF_EACH (claim, ranks[rank])
            groups->boxes[next[pieces[claim->source].tie]++] = &claim->box;
    return true;
}

void rf_list_if_untaken(const rf_piece *piece, const rf_box **taken, size_t count,
                        rf_problems *problems)
{
    if (rf_box_covered(&piece->box, taken, count))
        return;
    if (count == 0)
        rf_problems_add(problems, RF_UNTAKEN, "%s %s", piece->name,
                        rf_box_format(&piece->box).text);
    else
        rf_problems_add(problems, RF_UNTAKEN, "%s: the engine's ranks hold only part of %s",
                        piece->name, rf_box_format(&piece->box).text);
}

static void list_untaken(const rf_layout *layout, const grouping *groups, rf_problems *problems)
{
    for (size_t index = 0; index < layout->pieces.count; index++) {
        const rf_piece *piece = &layout->pieces.items[index];
        size_t first = index ? groups->ends[index - 1] : 0;
        if (piece->tie == index)
            rf_list_if_untaken(piece, groups->boxes + first, groups->ends[index] - first, problems);
    }
}

refit_status rf_claims_find_untaken(const rf_layout *layout, const rf_claims *const *ranks,
                                    size_t rank_count, rf_problems *problems, refit_error *error)
{
    grouping groups = {0};
    bool grouped = group_by_piece(&groups, layout, ranks, rank_count);
    if (grouped)
        list_untaken(layout, &groups, problems);
    free(groups.boxes);
    free(groups.ends);
    return grouped ? REFIT_OK : rf_fail_memory(error, "checking a plan");
}
