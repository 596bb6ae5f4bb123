/* The key that a job's processes share. Both ends of a connection use it as their CURVE secret. */
#ifndef RF_KEY_H
#define RF_KEY_H

#include <refit/types.h>

#define RF_KEY_BYTES 32

typedef struct rf_key {
    uint8_t secret[RF_KEY_BYTES], public[RF_KEY_BYTES];
} rf_key;

/* Reads the key from `text`, or with NULL from REFIT_KEY. No message repeats it. */
refit_status rf_key_parse(const char *text, rf_key *out, refit_error *error);

/* Each makes a ZeroMQ socket encrypt. False, with errno set, on failure. */
bool rf_key_secure_server(const rf_key *key, void *socket);
bool rf_key_secure_client(const rf_key *key, void *socket);

/* CURVE alone admits any client, so a server's context needs a guard that checks their keys. Make
 * it before the server binds. NULL, with errno set, on failure. */
void *rf_key_open_guard(void *context);
/* Answers the guard's waiting requests, admitting only clients that hold the key. */
void rf_key_serve_guard(const rf_key *key, void *guard);

#endif
