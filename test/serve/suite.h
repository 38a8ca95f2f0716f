/*
 * What a batch of requests must do on either device.
 */
#ifndef VAMANA_TEST_SERVE_SUITE_H
#define VAMANA_TEST_SERVE_SUITE_H

#include "engine/serve/batch.h"
#include "serve/operator.h"

#define MEASURE VAMANA_REQUEST_MEASURE
#define SEND (VAMANA_REQUEST_CARRIES | VAMANA_REQUEST_KEEP)

static VamanaRequestBatch tested;
static VamanaRequestBuffer request_buffers[VAMANA_LAUNCH_JOBS];
static Random draws = {1, 0};

/*
 * Fill a request buffer with the rows of a new index, of which every fifth repeats the one before.
 */
static VamanaRequest
draw_request(VamanaRequestBuffer *request_buffer, uint32_t metric, uint32_t dims, uint32_t count,
			 Hardness hardness)
{
	static uint32_t indexes;

	count =
		count < vamana_request_buffer_capacity(dims) ? count : vamana_request_buffer_capacity(dims);
	draw_vector(&draws, hardness, request_buffer->query, dims);
	for (size_t row = 0; row < count; row++)
	{
		float *vector = request_buffer->vectors + row * dims;

		request_buffer->names[row] = (VamanaVectorName){3 * row, 1};
		if (row % 5 == 4)
			memcpy(vector, vector - dims, dims * sizeof(float));
		else
			draw_vector(&draws, hardness, vector, dims);
	}
	return (VamanaRequest){
		{.index = ++indexes, .dims = dims}, MEASURE | SEND, metric, count, draw_sum_order(&draws)};
}

static void
read_answer(const VamanaPendingRequest *pending, const VamanaRequest *request, VamanaAnswer *answer)
{
	VamanaFault fault;

	answer->reply = pending->reply;
	if (!CHECK(vamana_answer_read(answer, request, pending->request_buffer, &fault)))
		answer->reply = (VamanaReply){0};
}

static void
ask(VamanaRequestBatch *batch, const VamanaRequest *request, VamanaRequestBuffer *request_buffer,
	VamanaAnswer *answer)
{
	uint32_t number = vamana_batch_add(batch, request, request_buffer);
	VamanaFault fault;

	CHECK(vamana_batch_run(batch, &fault));
	read_answer(&batch->pending[number], request, answer);
}

/* Each distance is the CPU twin's to the last bit, and equal ones keep the request's order. */
static void
check_answer(const VamanaAnswer *answer, const VamanaRequest *request,
			 const VamanaRequestBuffer *request_buffer)
{
	size_t dims = request->key.dims;

	for (uint32_t i = 0; i < answer->reply.measured; i++)
	{
		CHECK(answer->distances[i] ==
			  vamana_ordered_distance(request->metric, request->sum_order, request_buffer->query,
									  request_buffer->vectors + answer->measured[i] * dims, dims));
		if (i > 0 && answer->distances[i - 1] == answer->distances[i])
			CHECK(answer->measured[i - 1] < answer->measured[i]);
	}
}

static void
distances_match_the_twins_and_ties_keep_their_order_at_every_size(void)
{
	static const uint32_t shapes[][2] = {{1, 1024}, {2, 1023},			 {3, 257},	{4, 256},
										 {127, 65}, {128, 64},			 {129, 33}, {768, 5},
										 {1025, 1}, {VAMANA_MAX_DIMS, 3}};
	static VamanaAnswer answer;

	for (size_t i = 0; i < sizeof(shapes) / sizeof(shapes[0]); i++)
		for (uint32_t metric = VAMANA_L2; metric <= VAMANA_L1; metric++)
			for (Hardness hardness = 0; hardness < HARDNESSES; hardness++)
			{
				VamanaRequest request =
					draw_request(request_buffers, metric, shapes[i][0], shapes[i][1], hardness);

				request.flags &= ~VAMANA_REQUEST_KEEP;
				ask(&tested, &request, request_buffers, &answer);
				CHECK(hardness != ORDINARY || answer.reply.measured == request.count);
				CHECK(answer.reply.resident == 0);
				check_answer(&answer, &request, request_buffers);
			}
}

static void
a_sum_order_or_a_bit_string_gives_the_twins_result_to_the_last_bit(void)
{
	static VamanaAnswer answer;

	for (uint32_t turn = 0; turn < 600; turn++)
	{
		uint32_t dims = turn % 50 ? 1 + turn % 97 : 1 + random_bits(&draws) % VAMANA_MAX_DIMS;
		VamanaRequest request = draw_request(request_buffers, VAMANA_L2 + turn % 6, dims, 7,
											 random_bits(&draws) % HARDNESSES);
		uint32_t finite = 0;

		request.flags &= ~VAMANA_REQUEST_KEEP;
		ask(&tested, &request, request_buffers, &answer);
		for (size_t row = 0; row < request.count; row++)
			finite += !isnan(vamana_ordered_distance(request.metric, request.sum_order,
													 request_buffers->query,
													 request_buffers->vectors + row * dims, dims));
		CHECK(answer.reply.measured == finite);
		check_answer(&answer, &request, request_buffers);
	}
}

static void
resident_rows_are_measured_and_the_others_named(void)
{
	static VamanaAnswer answer;
	VamanaRequest request = draw_request(request_buffers, VAMANA_COSINE, 131, 900, ORDINARY);

	request.flags = SEND;
	ask(&tested, &request, request_buffers, &answer);
	CHECK(answer.reply.resident == 900 && answer.reply.measured == 0);

	for (uint32_t row = 0; row < 900; row += 3)
		request_buffers->names[row].version++;
	request.flags = MEASURE;
	ask(&tested, &request, request_buffers, &answer);
	CHECK(answer.reply.measured == 600 && answer.reply.missing == 300);
	for (uint32_t i = 0; i < answer.reply.missing; i++)
		CHECK(answer.missing[i] == 3 * i);
	check_answer(&answer, &request, request_buffers);
}

/* Every other request asks by name for what the one before it is sending in the same launch. */
static void
one_launch_serves_requests_of_every_shape(void)
{
	static VamanaAnswer answer;
	VamanaRequest requests[VAMANA_LAUNCH_JOBS];
	VamanaFault fault;
	uint32_t count = 0;

	for (; vamana_batch_has_room(&tested); count++)
	{
		if (count % 2)
		{
			request_buffers[count] = request_buffers[count - 1];
			requests[count] = requests[count - 1];
			requests[count].flags = MEASURE;
		}
		else
			requests[count] = draw_request(&request_buffers[count], VAMANA_L2 + count % 3,
										   1 + 3 * count, count * count % 400, ORDINARY);
		CHECK(vamana_batch_add(&tested, &requests[count], &request_buffers[count]) == count);
	}
	CHECK(count == VAMANA_LAUNCH_JOBS && vamana_batch_run(&tested, &fault));
	for (uint32_t i = 0; i < count; i++)
	{
		read_answer(&tested.pending[i], &requests[i], &answer);
		CHECK(answer.reply.measured == requests[i].count);
		CHECK(answer.reply.totals.launches == tested.pending[0].reply.totals.launches);
		check_answer(&answer, &requests[i], &request_buffers[i]);
	}
}

static void
the_largest_requests_fill_a_launch_without_overrunning_it(void)
{
	VamanaRequest request =
		draw_request(request_buffers, VAMANA_L2, 257, VAMANA_REQUEST_ROWS, ORDINARY);
	VamanaFault fault;

	while (vamana_batch_has_room(&tested))
		vamana_batch_add(&tested, &request, request_buffers);
	CHECK(tested.launch.job_count > 1 && tested.launch.input_bytes <= VAMANA_LAUNCH_BYTES);
	CHECK(vamana_batch_run(&tested, &fault) && tested.pending[1].reply.measured == request.count);
}

/* A request for rows of tokens, and the operator's results for them. */
typedef struct TokenRequest
{
	VamanaRequest request;
	double exact[VAMANA_REQUEST_ROWS];
	double reach[VAMANA_REQUEST_ROWS]; /* the most that any MaxSim of such lengths can be */
} TokenRequest;

typedef struct TokenShape
{
	uint32_t dims;
	uint32_t query_tokens;
	uint32_t most_tokens; /* of the first row; the others have a random number up to it */
	uint32_t rows;		  /* or as many as fit */
} TokenShape;

/* The vectors last until the next call. */
static VamanaTokens
pack_drawn(uint32_t count, uint32_t dims, Hardness hardness, char *to, double *longest)
{
	static float values[2 * VAMANA_REQUEST_BUFFER_FLOATS];
	static float scratch[VAMANA_MAX_DIMS];
	VamanaTokens tokens = {(const char *) values, dims * sizeof(float), count, dims, false};

	*longest = 0;
	for (size_t i = 0; i < count; i++)
	{
		draw_vector(&draws, hardness, values + i * dims, dims);
		*longest = fmax(*longest, sqrt(vamana_squared_length(values + i * dims, dims)));
	}
	vamana_pack(&tokens, (VamanaPacked *) to, scratch);
	return tokens;
}

static void
draw_tokens(TokenRequest *drawn, VamanaRequestBuffer *request_buffer, TokenShape shape,
			Hardness hardness)
{
	static uint32_t indexes = 1 << 20;
	char *start = (char *) request_buffer->vectors;
	double query_length;
	VamanaTokens tokens =
		pack_drawn(shape.query_tokens, shape.dims, hardness, start, &query_length);
	void *memory = malloc(vamana_maxsim_bytes(&tokens));
	VamanaMaxSim query = vamana_maxsim_prepare(&tokens, memory);
	size_t used = vamana_packed_bytes(tokens.count, shape.dims);
	uint32_t row = 0;

	for (uint32_t count = shape.most_tokens;
		 row < shape.rows &&
		 vamana_request_packed_bytes(count, shape.dims, VAMANA_REQUEST_BUFFER_BYTES - used);
		 row++, count = 1 + random_bits(&draws) % shape.most_tokens)
	{
		tokens = pack_drawn(count, shape.dims, hardness, start + used, &drawn->reach[row]);
		used += vamana_packed_bytes(count, shape.dims);
		request_buffer->names[row] = (VamanaVectorName){3 * row, 1};
		drawn->exact[row] = vamana_maxsim_distance(&query, &tokens, NULL);
		drawn->reach[row] *= query_length * shape.query_tokens;
	}
	free(memory);
	drawn->request = (VamanaRequest){{.index = ++indexes, .dims = 1, .token_dims = shape.dims},
									 MEASURE | SEND,
									 VAMANA_MAXSIM,
									 row,
									 {.lanes = 1}};
}

/* Rounding both sides to halves is worth 2^-10 of the reach, which a bound may be off by twice. */
static void
check_bounds(const VamanaAnswer *answer, const TokenRequest *drawn)
{
	double share = 0x1.1p-9 + (drawn->request.key.token_dims + 16) * 0x1p-20;

	for (uint32_t i = 0; i < answer->reply.measured; i++)
	{
		uint32_t row = answer->measured[i];
		double gap = drawn->exact[row] - answer->distances[i];
		double loosest = drawn->reach[row] > 0 ? share * drawn->reach[row] + 1e-36 : 1e-20;

		CHECK(isfinite(gap) && gap >= 0 && gap <= loosest);
	}
}

static void
bounds_on_maxsim_are_certain_and_tight_at_every_size(void)
{
	static const TokenShape shapes[] = {{1, 1, 1, 1024},	{2, 7, 9, 300},
										{7, 31, 33, 50},	{9, 33, 129, 20},
										{32, 16, 32, 20},	{33, 65, 127, 9},
										{128, 32, 100, 12}, {8, 2048, 40, 4},
										{24, 3, 2048, 3},	{VAMANA_MAX_DIMS, 2, 3, 2}};
	static TokenRequest drawn;
	static VamanaAnswer answer;

	for (size_t i = 0; i < sizeof(shapes) / sizeof(shapes[0]); i++)
		for (Hardness hardness = 0; hardness < HARDNESSES; hardness++)
		{
			uint32_t modest = 0;

			draw_tokens(&drawn, request_buffers, shapes[i], hardness);
			drawn.request.flags &= ~VAMANA_REQUEST_KEEP;
			ask(&tested, &drawn.request, request_buffers, &answer);
			for (uint32_t row = 0; row < drawn.request.count; row++)
				modest += drawn.reach[row] < 1e37;
			CHECK(drawn.request.count == shapes[i].rows && answer.reply.measured >= modest);
			check_bounds(&answer, &drawn);
		}
}

/* Every value is rounded down by almost half a step, so that all the errors add up. */
static void
a_bound_holds_where_rounding_is_at_its_worst(void)
{
	static const uint32_t widths[] = {1, 128, 4096, VAMANA_MAX_DIMS};
	static float values[VAMANA_MAX_DIMS];
	static VamanaAnswer answer;

	for (size_t i = 0; i < 8 * sizeof(widths) / sizeof(widths[0]); i++)
	{
		uint32_t dims = widths[i / 8];
		VamanaTokens tokens = {(const char *) values, 0, 1, dims, false};
		VamanaRequest request = {{.dims = 1, .token_dims = dims},
								 MEASURE | VAMANA_REQUEST_CARRIES,
								 VAMANA_MAXSIM,
								 1,
								 {.lanes = 1}};
		char *packed = (char *) request_buffers->vectors;
		float product = 0;

		for (uint32_t d = 0; d < dims; d++)
		{
			values[d] = 1 + (float) (i % 8 >> 1) * 333 * 0x1p-10F + (i % 2 ? 0x0.FFp-11F : 0);
			product = fmaf(values[d], values[d], product);
		}
		vamana_pack(&tokens, (VamanaPacked *) packed, NULL);
		vamana_pack(&tokens, (VamanaPacked *) (packed + vamana_packed_bytes(1, dims)), NULL);
		ask(&tested, &request, request_buffers, &answer);
		CHECK(answer.reply.measured == 1 && answer.distances[0] <= -product);
	}
}

static void
resident_tokens_share_a_launch_with_vectors(void)
{
	static TokenRequest drawn;
	static VamanaAnswer answer;
	VamanaRequest dense = draw_request(&request_buffers[1], VAMANA_L2, 50, 700, ORDINARY);
	VamanaFault fault;

	draw_tokens(&drawn, request_buffers, (TokenShape){20, 5, 70, 300}, ORDINARY);
	ask(&tested, &drawn.request, request_buffers, &answer);
	CHECK(answer.reply.resident == 300);

	for (uint32_t row = 0; row < 300; row += 3)
		request_buffers->names[row].version++;
	drawn.request.flags = MEASURE;
	vamana_batch_add(&tested, &dense, &request_buffers[1]);
	vamana_batch_add(&tested, &drawn.request, request_buffers);
	CHECK(vamana_batch_run(&tested, &fault));
	read_answer(&tested.pending[0], &dense, &answer);
	CHECK(answer.reply.measured == 700);
	check_answer(&answer, &dense, &request_buffers[1]);
	read_answer(&tested.pending[1], &drawn.request, &answer);
	CHECK(answer.reply.measured == 200 && answer.reply.missing == 100);
	check_bounds(&answer, &drawn);
}

static void
tokens_whose_count_is_out_of_range_are_left_out(void)
{
	static const uint32_t counts[] = {0, 1024, VAMANA_MAX_PACKED_TOKENS + 1, UINT32_MAX};
	static TokenRequest drawn;
	static VamanaAnswer answer;

	for (size_t i = 0; i < 4 * sizeof(counts) / sizeof(counts[0]); i++)
	{
		size_t place = i % 4; /* the query's, or a row's after it */
		char *packed = (char *) request_buffers->vectors + place * vamana_packed_bytes(1, 512);

		draw_tokens(&drawn, request_buffers, (TokenShape){512, 1, 1, 3}, ORDINARY);
		((VamanaPacked *) packed)->count = counts[i / 4];
		ask(&tested, &drawn.request, request_buffers, &answer);
		CHECK(answer.reply.measured == (place > 0 ? place - 1 : 0));
		CHECK(answer.reply.resident == answer.reply.measured);
		check_bounds(&answer, &drawn);
	}
}

static int
run_suite(const VamanaRerankDevice *device)
{
	static VamanaFault fault;
	VamanaGpuInfo info;

	if (!device->start(0, &info, &fault))
		check_skip_reason = fault.detail;
	else if (!vamana_batch_open(&tested, device, 64 << 20, &fault))
	{
		printf("FAILED to open a batch: %s\n", fault.detail);
		return EXIT_FAILURE;
	}
	RUN(distances_match_the_twins_and_ties_keep_their_order_at_every_size);
	RUN(a_sum_order_or_a_bit_string_gives_the_twins_result_to_the_last_bit);
	RUN(resident_rows_are_measured_and_the_others_named);
	RUN(one_launch_serves_requests_of_every_shape);
	RUN(the_largest_requests_fill_a_launch_without_overrunning_it);
	RUN(bounds_on_maxsim_are_certain_and_tight_at_every_size);
	RUN(a_bound_holds_where_rounding_is_at_its_worst);
	RUN(resident_tokens_share_a_launch_with_vectors);
	RUN(tokens_whose_count_is_out_of_range_are_left_out);
	return check_exit_status();
}

#endif
