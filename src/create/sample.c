/*
 * Sampling the table before a build's scan.  Blocks are taken at even steps of the golden ratio, so
 * that the sample is spread over the table wherever it ends.  They are read as the scan reads them,
 * since a snapshot that sees every row would also see those whose TOAST is gone.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "utils/memutils.h"

#include "core/space.h"
#include "create/sample.h"
#include "storage/opclass.h"
#include "storage/tokens.h"
#include "storage/value.h"

#define GOLDEN_RATIO 0.6180339887498949

/* The sample takes its points from at least so many blocks. */
#define LEAST_BLOCKS 64

/* It reads at most so many blocks, and has an index's expression evaluated for about so many rows.
 */
#define MOST_BLOCKS 1024
#define MOST_ROWS 16384

/* Fewer points give a worse mean than the first rows of the scan do. */
#define LEAST_POINTS 16

/* The table's points are estimated once so many blocks had any, and are taken as this share of
 * that. */
#define BLOCKS_FOR_ESTIMATE 16
#define SURE_SHARE 0.75

/*
 * A sparse code has room for all the terms of this share of the rows.  The table must have at least
 * so many rows to go by, and no more than so many are counted.
 */
#define WHOLE_SHARE 0.98
#define LEAST_COUNTED 500
#define MOST_COUNTED 4096

/* The share is less for token vectors, which lose little if a few of them are clustered. */
#define WHOLE_TOKENS_SHARE 0.9

typedef struct TermCounts
{
	uint32 rows[VAMANA_MAX_CODE_TERMS + 1]; /* by their number of terms */
	uint32 total;
	uint32 scanned;
	bool of_tokens;
	MemoryContext row_context;
} TermCounts;

typedef struct Sampler
{
	VamanaIndex *index;
	MemoryContext row_context;
	VamanaPointSample sample;
	uint32 block_end; /* the count at which the present block has given its share */
	uint32 rows;
	uint32 values; /* that were not NULL */
	uint32 tried;  /* of those */
} Sampler;

/* The block to read next, once so many were read. */
static BlockNumber
next_block(uint32 read, BlockNumber blocks)
{
	return (BlockNumber) (fmod((read + 1) * GOLDEN_RATIO, 1) * blocks);
}

static void
sample_row(Relation rel, ItemPointer tid, Datum *values, bool *is_null, bool is_alive, void *state)
{
	Sampler *sampler = state;
	const VamanaLayout *layout = &sampler->index->meta.layout;
	MemoryContext outer;
	float length;

	sampler->rows++;
	sampler->values += !is_null[0];
	if (is_null[0] || sampler->sample.count == sampler->block_end)
		return;
	outer = MemoryContextSwitchTo(sampler->row_context);
	sampler->tried++;
	sampler->sample.count += vamana_place(
		layout, vamana_value_floats(sampler->index, values[0]),
		sampler->sample.points + (Size) sampler->sample.count * vamana_row_floats(layout), &length);
	MemoryContextSwitchTo(outer);
	MemoryContextReset(sampler->row_context);
}

VamanaPointSample
vamana_sample_points(VamanaBuild *build)
{
	const VamanaLayout *layout = &build->index.meta.layout;
	BlockNumber blocks = RelationGetNumberOfBlocks(build->heap);
	uint32 room = Min(vamana_slot_rows(layout), VAMANA_SAMPLE_POINTS);
	Sampler sampler = {.index = &build->index, .sample.points = palloc0(VAMANA_SLOT_BYTES)};
	VamanaPointSample *sample = &sampler.sample;
	uint32 read = 0;
	uint32 fruitful = 0;

	sampler.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu row", ALLOCSET_DEFAULT_SIZES);
	while (read < Min((blocks + 3) / 4, MOST_BLOCKS) && sample->count < room &&
		   sampler.rows < MOST_ROWS)
	{
		BlockNumber block = next_block(read++, blocks);
		uint32 before = sample->count;

		sampler.block_end = Min(before + Max(room / LEAST_BLOCKS, 1), room);
		table_index_build_range_scan(build->heap, build->index.rel, build->info, false, false,
									 false, block, 1, sample_row, &sampler, NULL);
		fruitful += sample->count > before;
	}
	MemoryContextDelete(sampler.row_context);
	if (fruitful >= BLOCKS_FOR_ESTIMATE)
		sample->least_rows = (uint32) fmin(SURE_SHARE * sampler.values / read * blocks *
											   sample->count / sampler.tried,
										   PG_INT32_MAX);
	if (sample->count < LEAST_POINTS)
		sample->count = 0;
	return *sample;
}

static void
count_terms(Relation rel, ItemPointer tid, Datum *values, bool *is_null, bool is_alive, void *state)
{
	TermCounts *counts = state;
	MemoryContext outer = MemoryContextSwitchTo(counts->row_context);
	uint32 terms = is_null[0]		   ? 0
				   : counts->of_tokens ? vamana_tokens_count(values[0])
									   : vamana_value_terms(values[0]).count;

	counts->rows[Min(terms, VAMANA_MAX_CODE_TERMS)]++;
	counts->total += terms > 0;
	counts->scanned++;
	MemoryContextSwitchTo(outer);
	MemoryContextReset(counts->row_context);
}

uint32
vamana_sample_terms(Relation heap, Relation rel, IndexInfo *info)
{
	BlockNumber blocks = RelationGetNumberOfBlocks(heap);
	TermCounts counts = {0};
	VamanaType type;
	VamanaMetric metric;
	uint32 terms = 0;
	double wanted;

	vamana_opclass_describe(rel, &type, &metric);
	counts.of_tokens = metric == VAMANA_MAXSIM;
	if (type != VAMANA_TYPE_SPARSEVEC && !counts.of_tokens)
		return 0;
	counts.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "vamana_gpu row", ALLOCSET_DEFAULT_SIZES);
	for (uint32 read = 0; read < Min(blocks, MOST_BLOCKS) && counts.scanned < MOST_ROWS &&
						  (read < LEAST_BLOCKS || counts.total < MOST_COUNTED);
		 read++)
		table_index_build_range_scan(heap, rel, info, false, false, false, next_block(read, blocks),
									 1, count_terms, &counts, NULL);
	MemoryContextDelete(counts.row_context);
	wanted = counts.total * (counts.of_tokens ? WHOLE_TOKENS_SHARE : WHOLE_SHARE);
	for (uint32 within = 0; counts.total >= LEAST_COUNTED && within < wanted;)
		within += counts.rows[++terms];
	return terms;
}

bool
vamana_send_sample(VamanaEngine *engine, const VamanaPointSample *sample)
{
	VamanaBuildConnection *connection = &engine->connection;

	if (sample->count == 0)
		return true;
	engine->least_rows = sample->least_rows;
	memcpy(vamana_connection_next_slot(connection), sample->points,
		   sizeof(float) * sample->count * vamana_row_floats(&engine->plan.layout));
	return vamana_connection_request(connection, VAMANA_BUILD_SAMPLE, sample->least_rows,
									 sample->count) ||
		   vamana_engine_fail(engine, &connection->fault);
}
