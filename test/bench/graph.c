/*
 * Time the builder alone, and count the distances that a search of its graph needs.
 *
 *     graph ROWSxDIMS | FILE.fbin [NAME=VALUE | +]...
 *
 * The names are those of `options` below.  Each + makes a build with the options so far, as does
 * the end.  The last rows of the data are the queries.
 */
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "engine/pool.h"
#include "graph/sequential.h"

#define QUERIES 2000
#define USUAL_LIST 100

/* As in core/search.c. */
#define ROUTING_SHARE 24
#define LEAST_ROUTING_LIST 2

/* As in storage/layout.c. */
#define MOST_8_BIT_DIMS 256

typedef enum Option
{
	GPU,
	THREADS,
	ROWS,	/* use only the first so many */
	VALUES, /* a Values: round the data, for good */
	DEGREE,
	LIST,
	ALPHA,
	PASSES,
	TYPE,	/* a VamanaWorkingType */
	START,	/* a VamanaStart */
	LIMIT,	/* MB of GPU memory */
	MEMORY, /* MB for the CPU's arrays */
	CODE_BITS,
	SEQUENTIAL, /* 1 builds a plain sequential Vamana graph instead */
	ROUTING,	/* the list of a search among the routers; 0 chooses as a scan does */
	RECALL,		/* 0 makes no search, 1 searches with the usual list, and 2 with many */
	OPTION_COUNT
} Option;

typedef enum Values
{
	AS_THEY_ARE,
	HALVES,
	SIGNED_BYTES,
	UNSIGNED_BYTES
} Values;

static struct
{
	const char *name;
	double value;
} options[OPTION_COUNT] = {
	{"gpu", 0},		{"threads", 0},	   {"rows", 1e10}, {"values", 0}, {"degree", 32}, {"list", 64},
	{"alpha", 1.2}, {"passes", 1},	   {"type", 0},	   {"start", 0},  {"limit", 0},	  {"memory", 0},
	{"bits", 0},	{"sequential", 0}, {"routing", 0}, {"recall", 2},
};

typedef struct Bench
{
	Rows data;
	Rows rows; /* the part of it that is indexed */
	Built built;
	VamanaPool *pool;
	double tops[QUERIES];
	uint32_t tops_rows; /* how many rows the tops are of */
	Values values;
	float largest; /* magnitude of the data */
	uint32_t list_size;
	_Atomic uint64_t hits;
	_Atomic uint64_t distances;
} Bench;

static void
quit(const char *why, const char *what)
{
	(void) fprintf(stderr, "%s: %s\n", why, what);
	exit(EXIT_FAILURE);
}

static void
ask_for_huge_pages(const Rows *rows)
{
	(void) madvise((char *) rows->points - (uintptr_t) rows->points % getpagesize(),
				   sizeof(float) * rows->count * rows->dims, MADV_HUGEPAGE);
}

static Rows
load(const char *name)
{
	char *end;
	uint32_t shape[2] = {strtoul(name, &end, 10)};
	FILE *file;
	Rows rows;

	if (shape[0] > 0 && *end == 'x')
		return plain_rows(shape[0] + QUERIES, strtoul(end + 1, NULL, 10), 1);
	file = fopen(name, "rb");
	if (!file || fread(shape, sizeof(shape), 1, file) != 1 || shape[0] < QUERIES + TOP)
		quit("not a readable .fbin file of 2010 rows or more", name);
	rows = zero_rows(shape[0], shape[1]);
	ask_for_huge_pages(&rows);
	if (fread(rows.points, shape[1] * sizeof(float), shape[0], file) != shape[0])
		quit("shorter than its header says", name);
	(void) fclose(file);
	return rows;
}

static void
set_option(const char *text)
{
	for (int i = 0; i < OPTION_COUNT; i++)
	{
		size_t length = strlen(options[i].name);

		if (strncmp(text, options[i].name, length) == 0 && text[length] == '=')
		{
			options[i].value = strtod(text + length + 1, NULL);
			return;
		}
	}
	quit("no such option", text);
}

static void
round_some(void *context, size_t begin, size_t end, uint32_t thread)
{
	const Bench *bench = context;
	float factor = INT8_MAX / bench->largest;
	float offset = bench->values == UNSIGNED_BYTES ? -INT8_MIN : 0;
	float *last = row_point(&bench->data, end);

	(void) thread;
	for (float *x = row_point(&bench->data, begin); x < last; x++)
		*x = bench->values == HALVES ? vamana_from_half(vamana_to_half(*x))
									 : rintf(*x * factor) + offset;
}

static void
round_data(Bench *bench, Values values)
{
	const float *end = row_point(&bench->data, bench->data.count);
	float largest = FLT_MIN;

	if (values == bench->values || values == AS_THEY_ARE)
		return;
#pragma omp simd reduction(max : largest)
	for (const float *x = bench->data.points; x < end; x++)
		largest = VAMANA_MAX(largest, fabsf(*x));
	bench->largest = largest;
	bench->values = values;
	bench->tops_rows = 0;
	vamana_pool_run(bench->pool, round_some, bench, bench->data.count, QUERIES);
}

static const float *
query(const Bench *bench, size_t i)
{
	return row_point(&bench->data, bench->data.count - QUERIES + i);
}

static void
find_tops(void *context, size_t begin, size_t end, uint32_t thread)
{
	Bench *bench = context;

	(void) thread;
	top_distances(&bench->rows, query(bench, begin), end - begin, bench->tops + begin);
}

static void
search_some(void *context, size_t begin, size_t end, uint32_t thread)
{
	Bench *bench = context;
	Walk walk = open_walk(&bench->built, &bench->rows);

	(void) thread;
	walk.router_list = options[ROUTING].value >= 1
						   ? (uint32_t) fmin(options[ROUTING].value, TOP)
						   : VAMANA_MAX(bench->list_size / ROUTING_SHARE, LEAST_ROUTING_LIST);
	for (size_t i = begin; i < end; i++)
		bench->hits += walk_hits(&walk, query(bench, i), bench->list_size, bench->tops[i]);
	bench->distances += walk.distances;
	free(walk.stamps);
}

/* Returns the recall, and sets cost to the distances of an average search. */
static double
search_all(Bench *bench, uint32_t list_size, double *cost)
{
	bench->list_size = list_size;
	bench->hits = bench->distances = 0;
	vamana_pool_run(bench->pool, search_some, bench, QUERIES, QUERIES_AT_ONCE);
	*cost = (double) bench->distances / QUERIES;
	return (double) bench->hits / (QUERIES * TOP);
}

/* Widen the list until each recall is passed, and interpolate from the list before. */
static void
print_search_costs(Bench *bench)
{
	static const double targets[] = {0.95, 0.99};
	size_t target = 0;
	double recall = 0;
	double cost;

	if (bench->tops_rows != bench->rows.count)
		vamana_pool_run(bench->pool, find_tops, bench, QUERIES, QUERIES_AT_ONCE);
	bench->tops_rows = bench->rows.count;
	printf("  recall %.4f at a list of %d", search_all(bench, USUAL_LIST, &cost), USUAL_LIST);
	for (uint32_t size = TOP;
		 options[RECALL].value > 1 && target < 2 && size <= VAMANA_MAX_BUILD_LIST; size += size / 4)
	{
		double last_recall = recall;
		double last_cost = cost;

		recall = search_all(bench, size, &cost);
		for (; target < 2 && recall >= targets[target]; target++)
		{
			double excess = size == TOP ? 0 : (recall - targets[target]) / (recall - last_recall);

			printf("; %.0f distances for %.2f", cost - excess * (cost - last_cost),
				   targets[target]);
		}
	}
	putchar('\n');
}

static void
print_times(const VamanaBuildSummary *summary)
{
	static const char *const phases[VAMANA_PHASE_COUNT] = {"prepare", "start",	"descent", "vamana",
														   "precise", "repair", "arrange"};
	static const char *const types[] = {"", "bytes", "halves", "floats"};
	double total = 0;

	for (int i = 0; i < VAMANA_PHASE_COUNT; i++)
	{
		printf("%s %s %.3f", i == 0 ? " " : ",", phases[i], summary->seconds[i]);
		total += summary->seconds[i];
	}
	printf(": %.3f s in %s%s, %u centres, %u shards, %u windows, %u precise\n", total,
		   types[summary->working_type], summary->sketched ? " with a sketch" : "",
		   summary->centres, summary->shards, summary->windows, summary->precise);
}

static void
measure(Bench *bench)
{
	VamanaBuildPlan plan = default_plan(
		options[GPU].value > 0 ? VAMANA_DEVICE_GPU : VAMANA_DEVICE_CPU, bench->data.dims);
	clock_t start = clock();

	plan.threads = (uint32_t) options[THREADS].value;
	plan.layout.degree = (uint32_t) options[DEGREE].value;
	plan.list_size = (uint32_t) options[LIST].value;
	plan.alpha = (float) options[ALPHA].value;
	plan.passes = (float) options[PASSES].value;
	plan.working_type = (uint32_t) options[TYPE].value;
	plan.gpu_memory_limit = (uint64_t) options[LIMIT].value << 20;
	plan.host_memory = (uint64_t) options[MEMORY].value << 20;
	plan.layout.code_bits = options[CODE_BITS].value > 0 ? (uint32_t) options[CODE_BITS].value
							: bench->data.dims <= MOST_8_BIT_DIMS ? 8
																  : 4;
	plan.start = (uint32_t) options[START].value;
	round_data(bench, (Values) options[VALUES].value);
	bench->rows = bench->data;
	bench->rows.count = (uint32_t) fmin(options[ROWS].value, bench->data.count - QUERIES);
	options[ROWS].value = bench->rows.count;
	printf("dims=%u", bench->rows.dims);
	for (int i = 0; i < RECALL; i++)
		printf(" %s=%.10g", options[i].name, options[i].value);
	putchar('\n');

	bench->built = options[SEQUENTIAL].value > 0 ? build_sequentially(&plan, &bench->rows)
												 : build_rows(&plan, &bench->rows);
	if (bench->built.fault.status != VAMANA_OK)
		quit("the build failed", bench->built.fault.detail);
	if (options[SEQUENTIAL].value <= 0)
		print_times(&bench->built.summary);
	printf("  %.2f s of CPU time, with the copies in and out\n",
		   (double) (clock() - start) / CLOCKS_PER_SEC);
	if (options[RECALL].value > 0)
		print_search_costs(bench);
	(void) fflush(stdout);
	free_built(&bench->built);
}

int
main(int argc, char **argv)
{
	static Bench bench;
	VamanaFault fault;

	if (argc < 2)
		quit("usage", "graph ROWSxDIMS | FILE.fbin [NAME=VALUE | +]...");
	options[THREADS].value = (double) sysconf(_SC_NPROCESSORS_ONLN);
	bench.pool = vamana_pool_open((uint32_t) options[THREADS].value, &fault);
	if (!bench.pool)
		quit("no threads", fault.detail);
	bench.data = load(argv[1]);
	for (int i = 2; i <= argc; i++)
		if (i == argc || strcmp(argv[i], "+") == 0)
			measure(&bench);
		else
			set_option(argv[i]);
	vamana_pool_close(bench.pool);
	free_rows(&bench.data);
	return EXIT_SUCCESS;
}
