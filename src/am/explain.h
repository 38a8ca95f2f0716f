/*
 * A scan's work in EXPLAIN (ANALYZE).
 */
#ifndef VAMANA_AM_EXPLAIN_H
#define VAMANA_AM_EXPLAIN_H

/* Does nothing before PostgreSQL 18, which brought the hook. */
extern void vamana_hook_explain(void);

#endif
