/*
 * The rerank service's protocol: the engine's loop, and the checks that each side makes.
 */
#include <signal.h>

#include "check.h"
#include "serve/engine.h"
#include "vamana_rerank.h"

#define CLIENTS (VAMANA_LAUNCH_JOBS + 6)

static Engine engine;
static VamanaFault fault;

static const VamanaRequest two_rows = {.key.dims = 3,
									   .flags = VAMANA_REQUEST_MEASURE | VAMANA_REQUEST_CARRIES,
									   .metric = VAMANA_L2,
									   .count = 2,
									   .sum_order.lanes = 1};

static bool
is_served(const Client *client)
{
	VamanaReply reply;

	return client_send(client, &two_rows, &fault) && client_receive(client, &reply, &fault) &&
		   reply.measured == two_rows.count;
}

static void
pause_engine(void)
{
	kill(engine.pid, SIGSTOP);
	waitpid(engine.pid, NULL, WUNTRACED);
}

static void
waiting_requests_share_launches_and_one_that_leaves_disturbs_none(void)
{
	Client clients[CLIENTS];
	uint64_t first = UINT64_MAX;
	uint64_t last = 0;

	for (Client *client = clients; client < clients + CLIENTS; client++)
		CHECK(client_open(client, &engine, engine.start.secret, &fault) && is_served(client));
	pause_engine();
	for (Client *client = clients; client < clients + CLIENTS; client++)
		CHECK(client_send(client, &two_rows, &fault));
	client_close(clients);
	kill(engine.pid, SIGCONT);

	for (Client *client = clients + 1; client < clients + CLIENTS; client++)
	{
		VamanaReply reply = {0};

		CHECK(client_receive(client, &reply, &fault) && reply.measured == two_rows.count);
		first = reply.totals.launches < first ? reply.totals.launches : first;
		last = reply.totals.launches > last ? reply.totals.launches : last;
		client_close(client);
	}
	CHECK(last == first + 1);
}

static void
a_client_without_the_secret_is_turned_away(void)
{
	Client client;
	VamanaReply reply;

	CHECK(client_open(&client, &engine, (VamanaSecret){{1, 3}}, &fault));
	CHECK(!client_receive(&client, &reply, &fault) && strstr(fault.detail, "another cluster"));
	CHECK(!is_served(&client));
	client_close(&client);
}

static void
a_bad_request_ends_only_its_own_connection(void)
{
	VamanaRequest bad[] = {two_rows, two_rows, two_rows, two_rows, two_rows, two_rows,
						   two_rows, two_rows, two_rows, two_rows, two_rows, two_rows};
	Client bystander;

	bad[0].key.dims = 0;
	bad[1].key.dims = VAMANA_MAX_DIMS + 1;
	bad[2].count = VAMANA_REQUEST_ROWS + 1;
	bad[3].key.dims = VAMANA_MAX_DIMS;
	bad[3].count = vamana_request_buffer_capacity(VAMANA_MAX_DIMS) + 1;
	bad[4].metric = 0;
	bad[5].flags = 0x100;
	bad[6].sum_order.lanes = 3;
	bad[7].sum_order.lanes = 2 * VAMANA_MAX_LANES;
	bad[8].sum_order.lanes = 0;
	bad[9].key.token_dims = 8;
	bad[10].metric = bad[11].metric = VAMANA_MAXSIM;
	bad[11].key.token_dims = VAMANA_MAX_DIMS + 1;
	CHECK(client_open(&bystander, &engine, engine.start.secret, &fault));
	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
	{
		Client client;
		VamanaReply reply;

		CHECK(client_open(&client, &engine, engine.start.secret, &fault));
		CHECK(client_send(&client, &bad[i], &fault) && !client_receive(&client, &reply, &fault));
		CHECK(fault.status == VAMANA_BAD_MESSAGE && is_served(&bystander));
		client_close(&client);
	}
	client_close(&bystander);
}

static void
the_engine_ends_when_its_parent_hangs_up(void)
{
	CHECK(engine_stop(&engine));
}

/* A sound answer about three rows, with one thing wrong unless the flaw is 0. */
static bool
answer_is_taken(int flaw)
{
	static VamanaRequestBuffer request_buffer;
	static VamanaAnswer answer;
	VamanaRequest request = {.flags = flaw == 1 ? 0 : VAMANA_REQUEST_MEASURE, .count = 3};

	answer.reply.measured = flaw == 2 ? UINT32_MAX : 2;
	answer.reply.missing = flaw == 3 ? VAMANA_REQUEST_ROWS + 1 : 1;
	request_buffer.measured[0] = flaw == 4 ? 3 : 2;
	request_buffer.measured[1] = flaw == 5 ? 2 : 0;
	request_buffer.missing[0] = flaw == 6 ? 0 : 1;
	request_buffer.distances[0] = flaw == 7 ? -INFINITY : -1;
	request_buffer.distances[1] = flaw == 8 ? INFINITY : flaw == 9 ? -2 : flaw == 10 ? NAN : -1;
	return vamana_answer_read(&answer, &request, &request_buffer, &fault);
}

static void
an_answer_that_makes_no_sense_is_refused(void)
{
	for (int flaw = 0; flaw <= 10; flaw++)
		CHECK(answer_is_taken(flaw) == (flaw == 0));
}

int
main(void)
{
	if (!engine_start(&engine, VAMANA_DEVICE_CPU, &fault))
	{
		printf("FAILED to start the engine: %s\n", fault.detail);
		return EXIT_FAILURE;
	}
	RUN(waiting_requests_share_launches_and_one_that_leaves_disturbs_none);
	RUN(a_client_without_the_secret_is_turned_away);
	RUN(a_bad_request_ends_only_its_own_connection);
	RUN(the_engine_ends_when_its_parent_hangs_up);
	RUN(an_answer_that_makes_no_sense_is_refused);
	return check_exit_status();
}
