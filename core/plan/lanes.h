/* The ways that bytes can take from one piece to another, and which is the cheapest. */
#ifndef RF_LANES_H
#define RF_LANES_H

#include "layout/layout.h"

/* A lane is one kind of ring between a sender rank and a receiver. */
typedef enum rf_lane {
    RF_LANE_HOST,
    RF_LANE_UPLOAD,
    RF_LANE_DOWNLOAD,
    RF_LANE_DEVICE,
    RF_LANE_BOUNCE, /* between two GPUs, through host memory */
    RF_LANE_GATHER, /* its ring is read by NCCL, and the receiver never maps it */
    RF_LANE_RELAY,  /* its ring is filled by NCCL, from other ranks' gather lanes */
    RF_LANES
} rf_lane;

typedef struct rf_lane_facts {
    rf_processor packer, ring, unpacker;
    refit_route route;
    const char *why; /* for the report */
} rf_lane_facts;

extern const rf_lane_facts rf_lanes[RF_LANES];

/* The route, and the report's reason, for a lane from a sender rank on this host or on another. */
refit_route rf_lane_route(rf_lane lane, bool remote);
const char *rf_lane_why(rf_lane lane, bool remote);

/* How a receiver's GPU can get at a sender rank's. */
typedef enum rf_access {
    RF_ACCESS_NONE,
    RF_ACCESS_RELAY,
    RF_ACCESS_PEER, /* it can map that memory or, from another host, mirror it over NCCL */
    RF_ACCESS_OWN   /* they are one GPU */
} rf_access;

/* How a receiver stands to a sender rank. */
typedef struct rf_reach {
    rf_access access;
    bool remote;
} rf_reach;

typedef struct rf_way {
    bool direct;
    rf_lane lane; /* unless it is direct */
    int cost;     /* only its order matters */
} rf_way;

rf_way rf_choose_way(const rf_piece *source, const rf_piece *target, rf_reach reach);

#endif
