/* Taking the bytes that a sender rank on another host sends to the mirror of one of its rings. */
#ifndef RF_CARGO_H
#define RF_CARGO_H

#include "session.h"

/* `body` is that of an RF_MSG_CARGO. If the bytes come by NCCL, it waits for them. */
refit_status rf_cargo_take(rf_session *session, size_t sender, rf_reader *body, refit_error *error);

#endif
