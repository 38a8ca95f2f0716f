/*
 * Times the rerank service on GPU 0, from a client in another process: how fast it takes vectors,
 * and the round trip of a request for resident ones.  Then the same for rows of token vectors.
 */
#include <time.h>

#include "check.h"
#include "serve/engine.h"

#define DIMS 768
#define VECTORS 1000000
#define TOKEN_DIMS 128
#define TOKEN_ROWS 100000
#define ROW_TOKENS 100
#define QUERY_TOKENS 32
#define REPEATS 301

/* Microseconds; longer than the engine polls. */
#define PAUSE 5000

static Client client;
static Random draws = {1, 0};

static double
microseconds(void)
{
	struct timespec now;

	(void) clock_gettime(CLOCK_MONOTONIC, &now);
	return 1e6 * (double) now.tv_sec + 1e-3 * (double) now.tv_nsec;
}

/* Polls for the reply, as a backend does at first. */
static double
round_trip(const VamanaRequest *request)
{
	static VamanaAnswer answer;
	double start = microseconds();
	VamanaFault fault;
	bool sent = client_send(&client, request, &fault);

	while (sent && poll(&(struct pollfd){.fd = client.socket, .events = POLLIN}, 1, 0) == 0)
		continue;
	if (!sent || !client_receive(&client, &answer.reply, &fault) ||
		!vamana_answer_read(&answer, request, client.request_buffer, &fault) ||
		(answer.reply.missing && !vamana_fail(&fault, VAMANA_DEVICE_MEMORY, "The GPU is full.")))
	{
		(void) fprintf(stderr, "%s\n", fault.detail);
		exit(EXIT_FAILURE);
	}
	return microseconds() - start;
}

/* Fill the request buffer, and return how many rows it has. */
static uint32_t
draw_vectors(void)
{
	for (int i = 0; i < VAMANA_REQUEST_BUFFER_FLOATS; i++)
		client.request_buffer->vectors[i] = client.request_buffer->query[i % DIMS] =
			random_normal(&draws);
	return vamana_request_buffer_capacity(DIMS);
}

/* Likewise, for no more than this many rows or queries of `count` tokens. */
static uint32_t
draw_tokens(uint32_t count, uint32_t most)
{
	static float values[ROW_TOKENS * TOKEN_DIMS];
	VamanaTokens tokens = {(char *) values, TOKEN_DIMS * sizeof(float), count, TOKEN_DIMS, false};
	size_t bytes = vamana_packed_bytes(count, TOKEN_DIMS);
	uint32_t row = 0;

	for (; row < most && (row + 1) * bytes <= VAMANA_REQUEST_BUFFER_BYTES; row++)
	{
		for (uint32_t i = 0; i < count * TOKEN_DIMS; i++)
			values[i] = random_normal(&draws);
		vamana_pack(&tokens,
					(VamanaPacked *) ((char *) client.request_buffer->vectors + row * bytes), NULL);
	}
	return row;
}

/* Send the request buffer's rows again and again, under new names. */
static double
seconds_to_load(VamanaRequest request, uint32_t count, uint32_t nodes)
{
	double total = 0;

	request.flags = VAMANA_REQUEST_CARRIES | VAMANA_REQUEST_KEEP;
	request.count = count;
	for (uint32_t node = 0; node < nodes;)
	{
		for (uint32_t row = 0; row < request.count; row++)
			client.request_buffer->names[row] = (VamanaVectorName){node++, 1};
		total += round_trip(&request);
	}
	return total / 1e6;
}

static int
compare_times(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
		   (*(const double *) a < *(const double *) b);
}

static double
median_round_trip(const VamanaRequest *request, uint32_t nodes, unsigned pause)
{
	double times[REPEATS];

	for (int i = 0; i < REPEATS; i++)
	{
		for (uint32_t row = 0; row < request->count; row++)
			client.request_buffer->names[row] = (VamanaVectorName){random_bits(&draws) % nodes, 1};
		if (pause)
			usleep(pause);
		times[i] = round_trip(request);
	}
	qsort(times, REPEATS, sizeof(times[0]), compare_times);
	return times[REPEATS / 2];
}

static void
time_requests(VamanaRequest request, uint32_t nodes)
{
	for (request.count = 64; request.count <= VAMANA_REQUEST_ROWS; request.count *= 4)
		printf("%4u rows: %.0f us back to back, %.0f us with the engine asleep.\n", request.count,
			   median_round_trip(&request, nodes, 0), median_round_trip(&request, nodes, PAUSE));
}

int
main(void)
{
	VamanaRequest request = {
		{.dims = DIMS}, VAMANA_REQUEST_MEASURE, VAMANA_COSINE, 0, {8, 1, 1, 0}};
	VamanaRequest of_tokens = {{.index = 1, .dims = 1, .token_dims = TOKEN_DIMS},
							   VAMANA_REQUEST_MEASURE,
							   VAMANA_MAXSIM,
							   0,
							   {.lanes = 1}};
	Engine engine;
	VamanaFault fault;

	if (!engine_start(&engine, VAMANA_DEVICE_GPU, &fault) ||
		!client_open(&client, &engine, engine.start.secret, &fault))
	{
		(void) fprintf(stderr, "%s\n", fault.detail);
		return EXIT_FAILURE;
	}
	printf("%s\n", engine.ready.device);
	printf("Loaded %d x %d in %.2f s.\n", VECTORS, DIMS,
		   seconds_to_load(request, draw_vectors(), VECTORS));
	time_requests(request, VECTORS);
	printf("Loaded %d x %d x %d in %.2f s.\n", TOKEN_ROWS, ROW_TOKENS, TOKEN_DIMS,
		   seconds_to_load(of_tokens, draw_tokens(ROW_TOKENS, TOKEN_ROWS), TOKEN_ROWS));
	(void) draw_tokens(QUERY_TOKENS, 1);
	time_requests(of_tokens, TOKEN_ROWS);
	return !engine_stop(&engine);
}
