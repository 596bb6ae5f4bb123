/* Preparing for a stream: telling every sender rank what this receiver holds. */
#ifndef RF_SUBSCRIBE_H
#define RF_SUBSCRIBE_H

#include "session.h"

/* Whether the schedule is a subscription that suits the offer in hand. */
bool rf_subscription_suits(const rf_session *session);

/* Replaces the schedule with a subscription. */
refit_status rf_subscribe(rf_session *session, refit_error *error);

#endif
