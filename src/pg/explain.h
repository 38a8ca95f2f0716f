/*
 * EXPLAIN's state and its functions for output, which have had their own headers since
 * PostgreSQL 18.
 */
#ifndef VAMANA_PG_EXPLAIN_H
#define VAMANA_PG_EXPLAIN_H

#include "commands/explain.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#endif
