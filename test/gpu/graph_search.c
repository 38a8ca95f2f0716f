#include "serve/graph_suite.h"

int
main(void)
{
	return run_graph_suite(&vamana_rerank_gpu);
}
