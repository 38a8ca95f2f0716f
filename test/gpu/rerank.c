#include "serve/suite.h"

int
main(void)
{
	return run_suite(&vamana_rerank_gpu);
}
