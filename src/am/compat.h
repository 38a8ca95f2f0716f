/*
 * The differences between PostgreSQL versions, in the terms of the newest.
 */
#ifndef VAMANA_AM_COMPAT_H
#define VAMANA_AM_COMPAT_H

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define vamana_locator(rel) ((rel)->rd_locator)
#define vamana_file_number(rel) ((rel)->rd_locator.relNumber)
#else
#define vamana_locator(rel) ((rel)->rd_node)
#define vamana_file_number(rel) ((rel)->rd_node.relNode)
#endif

#if PG_VERSION_NUM >= 180000
#define vamana_vacuum_delay() vacuum_delay_point(false)
#else
#define vamana_vacuum_delay() vacuum_delay_point()
#endif

#endif
