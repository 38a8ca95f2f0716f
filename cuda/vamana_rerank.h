/*
 * The C interface of the rerank's kernels.  A launch measures several queries, each against its own
 * rows, and sorts each one's rows.  The CPU device takes the same launches.
 */
#ifndef VAMANA_RERANK_H
#define VAMANA_RERANK_H

#include "core/fault.h"
#include "core/packed.h"
#include "core/sum_order.h"

#ifdef __cplusplus
extern "C" {
#endif

#define VAMANA_LAUNCH_JOBS 64
#define VAMANA_JOB_ROWS 1024
#define VAMANA_LAUNCH_BYTES (8 << 20)

/* A place in the device's memory, or 0.  Only the device may follow one. */
typedef uint64_t VamanaLocation;

/* Vectors start at multiples of this, and are padded to the next with zeros. */
#define VAMANA_VECTOR_ALIGNMENT 16

VAMANA_INLINE size_t
vamana_vector_bytes(uint32_t dims)
{
	return (dims * sizeof(float) + VAMANA_VECTOR_ALIGNMENT - 1) / VAMANA_VECTOR_ALIGNMENT *
		   VAMANA_VECTOR_ALIGNMENT;
}

/*
 * All of a launch's rows are copied to their homes before any is measured.  Under VAMANA_MAXSIM the
 * query and the rows are packed tokens, and a distance is only vamana_packed_bound().
 */
typedef struct VamanaJob
{
	VamanaLocation query; /* 0 to measure nothing */
	VamanaLocation rows;  /* [count] addresses of vectors */
	VamanaLocation homes; /* 0, or [count] addresses to copy them to, 0 for none */
	uint32_t metric;
	uint32_t dims;
	uint32_t count;
	VamanaSumOrder sum_order;
} VamanaJob;

/* The size of one of a job's rows, which only the device may ask. */
VAMANA_INLINE size_t
vamana_job_row_bytes(const VamanaJob *job, const void *row)
{
	return job->metric == VAMANA_MAXSIM
			   ? vamana_packed_bytes(((const VamanaPacked *) row)->count, job->dims)
			   : vamana_vector_bytes(job->dims);
}

/* Host memory that belongs to the device.  A job's addresses may point into the input's copy. */
typedef struct VamanaLaunch
{
	char *input;			 /* VAMANA_LAUNCH_BYTES, starting with the jobs */
	VamanaLocation input_at; /* where the device sees it */
	uint32_t job_count;
	size_t input_bytes;

	/*
	 * Out, each [job][VAMANA_JOB_ROWS]: by row, and the rows in stable order of distance, NaN last.
	 */
	double *distances;
	uint32_t *order;
} VamanaLaunch;

/* These follow vamana_cuda_start().  What they allocate lasts as long as the process. */
extern bool vamana_cuda_rerank_open(VamanaLaunch *launch, VamanaFault *fault);
extern VamanaLocation vamana_cuda_rerank_reserve(size_t bytes);
extern bool vamana_cuda_rerank_run(const VamanaLaunch *launch, VamanaFault *fault);

#ifdef __cplusplus
}
#endif

#endif
