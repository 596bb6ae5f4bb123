/* Collecting a sender's memory: asking for descriptors over the lifeline, and mapping them. */
#ifndef RF_COLLECT_H
#define RF_COLLECT_H

#include "session.h"

/* Gives the descriptor of a region's chunk, or its leash. The caller closes it. */
refit_status rf_collect_descriptor(rf_session *session, rf_origin *origin, uint64_t region,
                                   uint64_t chunk, int *out, refit_error *error);

/* Makes `mapping` all of the region of that name, unless it is that already. */
refit_status rf_collect_whole(rf_session *session, rf_origin *origin, rf_processor kind,
                              rf_region_name name, bool writable, rf_mapping *mapping,
                              refit_error *error);

/* Maps, read-only, what a direct claim reads. */
refit_status rf_collect_claim(rf_session *session, rf_origin *origin, const rf_claim *claim,
                              refit_error *error);

#endif
