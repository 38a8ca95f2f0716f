/*
 * Conditions of the form `column = ANY (array)` on filter columns.
 */
#ifndef VAMANA_AM_IN_LISTS_H
#define VAMANA_AM_IN_LISTS_H

#include "nodes/pathnodes.h"

/*
 * Before PostgreSQL 17, the planner leaves them out of an ordered path unless they are on the first
 * column, since a B-tree would lose its order.  Ours does not, so this puts them back.
 */
extern void vamana_add_in_lists(IndexPath *path);

#endif
