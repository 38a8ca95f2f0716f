/*
 * The constants that steer a search.  A scan and the search of a resident graph share them, so that
 * an index's calibration holds for both.
 */
#ifndef VAMANA_CORE_SEARCH_TUNING_H
#define VAMANA_CORE_SEARCH_TUNING_H

/* An upper level's list is this many times shorter than the list below it, down to a minimum. */
#define ROUTING_SHARE 24
#define LEAST_ROUTING_LIST 2

/*
 * A search may be in a local minimum if its nearest node is many times farther, in squared
 * distance, from the probe than from the list's node of rank LOCAL_MINIMUM_RANK.  At REROUTE_RATIO
 * times, it descends again with longer lists.  If it is then still at WIDEN_RATIO times, the right
 * cluster may have no router, so it adds WIDEN_NODES to its own list.
 */
#define LOCAL_MINIMUM_RANK 8
#define REROUTE_RATIO 2
#define WIDEN_RATIO 16
#define WIDEN_NODES 256

/*
 * Voting follows fewer edges, so a search with votes keeps a list VOTING_STRETCH times as long. Its
 * core is 1 / CORE_SHARE of that list, or LEAST_CORE nodes if that is more.
 */
#define VOTING_STRETCH 2
#define CORE_SHARE 10.0
#define LEAST_CORE 10

/* A scan's batch of estimates comes from this share of as many hops as it has made on the level. */
#define BATCH_SHARE 4

/* A smaller segment's first list follows its size, with this much to spare, down to a minimum. */
#define SHORT_LIST_MARGIN 1.25
#define LEAST_SHORT_LIST 6

/* How many nodes stand for all those up to a rank, and for the nearest. */
#define SAMPLED_NODES 10
#define NEAREST_NODES 2

/* A mean over a node's edges takes one in this many. */
#define EDGE_STRIDE 4

/* The first routers that a search meets are as far from the query as any row. */
#define SAMPLED_ROUTERS 32

#endif
