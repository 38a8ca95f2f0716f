#include "postgres.h"

#include "am/offload.h"

bool
vamana_offload_wanted(const VamanaIndex *index, uint64 reranked)
{
	return false;
}

int
vamana_offload_measure(const VamanaIndex *index, VamanaRows *rows, const float *query,
					   VamanaOffloadRow *batch, int count)
{
	return -1;
}

void
vamana_offload_count_local(uint64 rows)
{
}
