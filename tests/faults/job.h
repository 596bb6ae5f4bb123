/* A job: which ranks there are, where they meet, and what they send. */
#ifndef FAULTS_JOB_H
#define FAULTS_JOB_H

#include <refit/types.h>

#define MOST_RANKS 34
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum route {
    DIRECT,
    BUCKET,
    NETWORK,
    NEARBY /* direct, from a tcp:// endpoint on the same host */
} route;

typedef enum payload {
    PIECES,
    VERIFIED,
    STREAM,
    DELIVERY
} payload;

/* Ranks are numbered with the senders first. */
typedef struct job {
    int senders, receivers;
    int engine_size; /* the last engine has what is left */
    route route;
    payload payload;
    int64_t side; /* of each tensor */
    double timeout;
    char endpoint[64], key[65];
    char folder[32];
    int port_holder;
} job;

typedef struct role {
    bool sends;
    int rank, world_size, engine;
} role;

/* Reads a name such as "2to2+1.network.stream". */
bool job_parse(job *out, const char *name);

/* Gives the job an endpoint and a key of its own, and sets this process's environment for them. */
void job_place(job *work);
void job_clear(const job *work);

static inline int job_size(const job *work)
{
    return work->senders + work->receivers;
}

role job_role(const job *work, int index);
refit_route job_expected_route(const job *work);

/* Exits if the harness itself cannot go on. */
void require(bool condition, const char *what);

/* -1 if the word is not there. */
int find_word(const char *const *words, int count, const char *word);

#endif
