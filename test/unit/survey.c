#include "serve/survey_suite.h"

int
main(void)
{
	return run_survey_suite(&vamana_rerank_cpu);
}
