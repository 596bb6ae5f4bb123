/* A receiver's NCCL communicator with the sender ranks on other hosts. Each receiver has its own,
 * so that one engine's failure or restart does not touch another. It outlives plans. */
#ifndef RF_MEETING_H
#define RF_MEETING_H

#include "session.h"

/* Connects the origins that have an `nccl_rank`, unless they are connected. If NCCL fails, it marks
 * the communicator broken, drops the schedule, and succeeds: the next plan will use TCP. */
refit_status rf_meeting_hold(rf_session *session, refit_error *error);

#endif
