/*
 * PostgreSQL computes ORDER BY's distance for each row that an index returns, even where the query
 * does not select it and no sort needs it.  That reads the vector from TOAST a second time, or for
 * the only time where the GPU reranked it.  This takes such a key out of the plan.
 */
#ifndef VAMANA_AM_SORT_KEY_H
#define VAMANA_AM_SORT_KEY_H

extern void vamana_hook_sort_keys(void);

#endif
