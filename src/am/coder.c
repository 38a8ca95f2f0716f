/*
 * Nothing is trained.  A point takes the nearest of its neighbours' centres, unless those
 * neighbours are so close, and that centre so far, that codes cannot tell them apart.  Estimates
 * only raise that suspicion: exact values from the table decide, or centres would multiply on
 * noise.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "am/centre.h"
#include "am/change.h"
#include "am/coder.h"
#include "am/rows.h"
#include "am/value.h"
#include "core/space.h"

/* Of the neighbours, this many must still be in the table to vouch for a new centre. */
#define LEAST_WITNESSES (VAMANA_BLIND_NEIGHBOURS / 4)

/* Subtracting a centre this many times farther than the origin would round the point away. */
#define FARTHEST_CENTRE 1024.0

struct VamanaCoder
{
	VamanaLinker *linker;
	VamanaGraph *graph;
	const VamanaLayout *layout;
	Relation heap;
	float *scratch;
	char *records; /* of the neighbours, without their edges */
};

/* A neighbour whose exact point was read from the table. */
typedef struct Witness
{
	uint32 node;
	const VamanaNode *record;
	float *point;
} Witness;

VamanaCoder *
vamana_coder_create(VamanaLinker *linker, Relation heap)
{
	VamanaCoder *coder = palloc(sizeof(VamanaCoder));

	coder->linker = linker;
	coder->graph = linker->graph;
	coder->layout = &linker->graph->index.meta.layout;
	coder->heap = heap;
	coder->scratch = palloc(vamana_padded_dims(coder->layout) * sizeof(float));
	coder->records = palloc(VAMANA_BLIND_NEIGHBOURS * vamana_edges_offset(coder->layout));
	return coder;
}

static const VamanaNode *
neighbour(const VamanaCoder *coder, uint32 rank)
{
	return (const VamanaNode *) (coder->records + rank * vamana_edges_offset(coder->layout));
}

/* Read the nearest, and return their count. */
static uint32
read_neighbours(VamanaCoder *coder)
{
	VamanaStore *store = &coder->graph->store;
	uint32 count = Min(VAMANA_BLIND_NEIGHBOURS, coder->linker->nearest_count);
	uint32 nodes[VAMANA_BLIND_NEIGHBOURS] = {0};

	for (uint32 i = 0; i < count; i++)
		nodes[i] = coder->linker->nearest[i].id;
	store->read(store, nodes, count, vamana_edges_offset(coder->layout), coder->records);
	return count;
}

static const float *
centre_point(VamanaCoder *coder, uint32 centre)
{
	return coder->graph->store.centre(&coder->graph->store, centre);
}

static void
encode(VamanaCoder *coder, const float *point, uint32 centre, VamanaCode *code)
{
	code->centre = centre;
	vamana_encode(&coder->graph->store.rotation, point,
				  vamana_layout_is_exact(coder->layout) ? NULL : centre_point(coder, centre),
				  coder->scratch, code);
}

bool
vamana_is_twin(VamanaCoder *coder, const float *point, uint32 head, VamanaCode *code)
{
	VamanaNode *record = coder->linker->other;

	vamana_read_node(&coder->graph->store, head, record);
	encode(coder, point, record->code.centre, code);
	return memcmp(code, &record->code, sizeof(VamanaCode) + vamana_code_bytes(coder->layout)) == 0;
}

/* The nearest of the neighbours' centres, and the squared distance to it; infinite if none. */
static VamanaKeyed
nearest_centre(VamanaCoder *coder, const float *point, uint32 count)
{
	VamanaKeyed best = {INFINITY, VAMANA_NONE};
	VamanaEdges tried = {0};

	for (uint32 i = 0; i < count; i++)
	{
		VamanaKeyed centre = {.id = neighbour(coder, i)->code.centre};

		if (vamana_edges_have(&tried, centre.id))
			continue;
		tried.to[tried.count++] = centre.id;
		centre.key =
			vamana_point_distance(point, centre_point(coder, centre.id), coder->layout->dims);
		if (vamana_keyed_before(centre, best))
			best = centre;
	}
	return best;
}

/*
 * Fetch the neighbours' points, farthest first, and return their count; but 0 as soon as one is not
 * within the squared distance `near`.
 *
 * Only a live row is read, since a dead one's TOAST may be gone.  The statement's snapshot keeps a
 * row that dies meanwhile from being removed.
 */
static uint32
fetch_witnesses(VamanaCoder *coder, const float *point, double near, Witness *witnesses)
{
	VamanaIndex *index = &coder->graph->index;
	VamanaRows *rows = vamana_rows_open(index->rel, coder->heap, SnapshotSelf);
	uint32 count = 0;

	for (uint32 i = VAMANA_BLIND_NEIGHBOURS; i-- > 0;)
	{
		Witness witness = {coder->linker->nearest[i].id, neighbour(coder, i), NULL};
		uint64 row = vamana_node_row(witness.record);
		Datum value;
		float length;

		if (row == VAMANA_NO_ROW || !vamana_rows_fetch(rows, row, &value))
			continue;
		witness.point = palloc(coder->layout->dims * sizeof(float));
		if (!vamana_place(coder->layout, vamana_value_floats(index, value), witness.point,
						  &length) ||
			vamana_point_distance(point, witness.point, coder->layout->dims) >= near)
		{
			count = 0;
			break;
		}
		witnesses[count++] = witness;
	}
	vamana_rows_close(rows);
	return count;
}

/* Code a neighbour from a nearer centre, unless members share its code and so its floor. */
static void
recode(VamanaCoder *coder, const Witness *witness, uint32 centre, VamanaCode *code)
{
	VamanaIndex *index = &coder->graph->index;
	BlockNumber block = vamana_node_block(index, witness->node);
	VamanaChange change;
	VamanaNode *stored;
	bool better;

	code->length = witness->record->code.length;
	encode(coder, witness->point, centre, code);

	vamana_change_begin(&change, index, block, block);
	stored = vamana_change_node(&change, witness->node);
	better = code->radius < stored->code.radius && stored->link == VAMANA_NONE;
	memcpy(&stored->code, code, sizeof(VamanaCode) + vamana_code_bytes(coder->layout));
	vamana_change_end(&change, better);
}

/* Returns the point's number as a centre if codes are blind around it, and else VAMANA_NONE. */
static uint32
add_centre_if_blind(VamanaCoder *coder, const float *point, double squared_radius)
{
	double ratio = vamana_blind_ratio(coder->layout);
	double near = squared_radius / (ratio * ratio);
	Witness witnesses[VAMANA_BLIND_NEIGHBOURS];
	uint32 count;
	uint32 centre;

	if (squared_radius >
		FARTHEST_CENTRE * FARTHEST_CENTRE * vamana_squared_length(point, coder->layout->dims))
		return vamana_centre_add(&coder->graph->index, point);

	if (coder->linker->nearest_count < VAMANA_BLIND_NEIGHBOURS ||
		coder->linker->nearest[VAMANA_BLIND_NEIGHBOURS - 1].key >= near || !ActiveSnapshotSet())
		return VAMANA_NONE;
	count = fetch_witnesses(coder, point, near, witnesses);
	if (count < LEAST_WITNESSES)
		return VAMANA_NONE;

	centre = vamana_centre_add(&coder->graph->index, point);
	for (uint32 i = 0; i < count; i++)
		recode(coder, &witnesses[i], centre, &coder->linker->other->code);
	for (uint32 i = 0; i < count; i++)
		vamana_recode_edges(coder->linker->editor, witnesses[i].node);
	return centre;
}

bool
vamana_code_point(VamanaCoder *coder, const float *point, VamanaCode *code)
{
	VamanaKeyed nearest = {.id = VAMANA_NONE};
	uint32 added = VAMANA_NONE;

	if (!vamana_layout_is_exact(coder->layout))
	{
		nearest = nearest_centre(coder, point, read_neighbours(coder));
		added = add_centre_if_blind(coder, point, nearest.key);
	}
	encode(coder, point, added == VAMANA_NONE ? nearest.id : added, code);
	return added != VAMANA_NONE;
}
