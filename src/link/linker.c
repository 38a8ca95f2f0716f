/*
 * Linking one node into one level of the graph, as FreshDiskANN's insert does: GreedySearch finds
 * candidates, RobustPrune chooses the node's edges, and each neighbour is offered a reverse edge.
 * A full neighbour swaps one occluded edge, where the paper prunes it again.  If no neighbour takes
 * a reverse edge, one is forced, so that the node can be reached.
 */
#include "postgres.h"

#include "link/linker.h"
#include "storage/options.h"

/* Among dead nodes, a search settles for what it has after this many times its usual work. */
#define PATIENCE 32

/* Reverse edges are offered beyond a node's neighbours until it has this many. */
#define LEAST_EDGES_IN 2

/* The result of a search: live nodes with their estimates, nearest first. */
typedef struct Nearest
{
	const VamanaKeyed *nodes;
	uint32 count;
} Nearest;

VamanaLinker *
vamana_linker_create(Relation rel)
{
	VamanaOptions options = vamana_options_of(rel);
	VamanaLinker *linker = palloc0(sizeof(VamanaLinker));
	VamanaGraph *graph = vamana_graph_open(rel);
	uint32 degree = graph->index.meta.layout.degree;

	linker->graph = graph;
	linker->search = vamana_search_create(&graph->store, 0);
	linker->pruner = vamana_pruner_create(&graph->store, options.alpha);
	linker->list_size = Max(options.build_list_size, VAMANA_SAMPLED_NEIGHBOURS);
	linker->nearest = palloc(linker->list_size * sizeof(VamanaKeyed));
	linker->candidates = palloc((linker->list_size + degree) * sizeof(uint32));
	linker->edits = palloc(degree * sizeof(VamanaEdit));
	return linker;
}

/* Search one level for the probe.  The result is empty only if no live node can be reached. */
static Nearest
find_nearest(VamanaLinker *linker, VamanaEntry entry, uint32 level)
{
	VamanaSearch *search = linker->search;
	uint32 most = PATIENCE * linker->list_size * linker->graph->index.meta.layout.degree;

	vamana_search_start(search, entry.node, entry.level);
	if (!vamana_search_run(search, level, linker->list_size, most) &&
		search->levels[level].count == 0)
		(void) vamana_search_run(search, level, 1, PG_UINT32_MAX);
	return (Nearest){linker->nearest, vamana_search_nearest(search, level, linker->nearest)};
}

/* Choose a node's edges by RobustPrune, from its present ones and the search's nearest nodes. */
static void
choose_edges(VamanaLinker *linker, uint32 node, const VamanaNode *record, const Nearest *nearest,
			 VamanaEdit *edit)
{
	uint32 count;

	vamana_edit_begin(&linker->graph->index.meta.layout, node, record, edit);
	count = edit->before.count;
	memcpy(linker->candidates, edit->before.to, count * sizeof(uint32));

	for (uint32 i = 0; i < nearest->count; i++)
		if (nearest->nodes[i].id != node && !vamana_edges_have(&edit->before, nearest->nodes[i].id))
			linker->candidates[count++] = nearest->nodes[i].id;
	vamana_prune(linker->pruner, record, linker->candidates, count, count, &edit->after);
}

/* Offer other nodes an edge to `node`, whose point is the probe, and return how many have one. */
static uint32
offer_edges(VamanaLinker *linker, uint32 node, const uint32 *others, uint32 count)
{
	uint32 edits = 0;

	for (uint32 i = 0; i < count; i++)
		edits += vamana_offer_edge(linker->pruner, node, linker->search->probe, others[i],
								   &linker->edits[edits]);
	return vamana_apply_edits(&linker->graph->index, linker->edits, edits, node);
}

/*
 * Offer a node's neighbours a reverse edge, and return whether any node took one.  An outlier's
 * neighbours are few, and have nearer ones of their own, so the search's other nodes are tried too.
 */
static bool
offer_reverse_edges(VamanaLinker *linker, uint32 node, VamanaEdges *neighbours,
					const Nearest *nearest)
{
	uint32 takers;

	qsort(neighbours->to, neighbours->count, sizeof(uint32), vamana_compare_nodes);
	takers = offer_edges(linker, node, neighbours->to, neighbours->count);
	for (uint32 i = 0; i < nearest->count && takers < LEAST_EDGES_IN; i++)
	{
		uint32 other = nearest->nodes[i].id;

		if (other != node && !vamana_edges_have(neighbours, other))
			takers += offer_edges(linker, node, &other, 1);
	}
	return takers > 0;
}

/* Add an edge to a list, in place of its last if it is full. */
static void
force_edge(VamanaEdges *edges, uint32 degree, uint32 to)
{
	if (!vamana_edges_have(edges, to))
	{
		edges->count = Min(edges->count + 1, degree);
		edges->to[edges->count - 1] = to;
	}
}

/*
 * Give `from` an edge to `node`.  If `from` is full, its last edge is replaced, and `node` gets an
 * edge to that edge's target, so that nothing is cut off.  Returns false if VACUUM has
 * just removed the row of `from`.
 */
static bool
splice_in(VamanaLinker *linker, uint32 from, uint32 node)
{
	VamanaGraph *graph = linker->graph;
	const VamanaLayout *layout = &graph->index.meta.layout;
	VamanaRecordRoom record;
	VamanaEdit edit;

	vamana_read_node(&graph->store, from, &record.node);
	vamana_edit_begin(layout, from, &record.node, &edit);
	if (edit.before.count == layout->degree && !vamana_edges_have(&edit.before, node))
	{
		uint32 displaced = edit.before.to[layout->degree - 1];
		VamanaEdit onward;

		vamana_read_node(&graph->store, displaced, &record.node);
		if (vamana_node_state(&record.node) == VAMANA_LIVE)
		{
			vamana_read_node(&graph->store, node, &record.node);
			vamana_edit_begin(layout, node, &record.node, &onward);
			force_edge(&onward.after, layout->degree, displaced);
			(void) vamana_apply_edits(&linker->graph->index, &onward, 1, VAMANA_NONE);
		}
	}
	force_edge(&edit.after, layout->degree, node);
	return vamana_apply_edits(&linker->graph->index, &edit, 1, node) > 0;
}

/* Give a node reverse edges.  Returns false if no live node could take one. */
static bool
attach(VamanaLinker *linker, uint32 node, const Nearest *nearest, VamanaEdges *edges,
	   VamanaLinking linking)
{
	if (linking == VAMANA_LINK_BY_PRUNING && offer_reverse_edges(linker, node, edges, nearest))
		return true;
	for (uint32 i = 0; i < nearest->count; i++)
		if (nearest->nodes[i].id != node && splice_in(linker, nearest->nodes[i].id, node))
			return true;
	return false;
}

void
vamana_relink(VamanaLinker *linker, uint32 node, VamanaLinking linking, VamanaEntry *entry)
{
	VamanaRecordRoom record;
	Nearest nearest;
	VamanaEdit edit;
	uint32 level;

	vamana_read_node(&linker->graph->store, node, &record.node);
	vamana_probe_set_code(linker->search->probe, &record.node.code);
	level = vamana_node_level(&record.node);

	/* All the nodes that were found may die before they take an edge. */
	do
	{
		nearest = find_nearest(linker, *entry, level);
		vamana_read_node(&linker->graph->store, node, &record.node);
		if (vamana_node_state(&record.node) != VAMANA_LIVE)
			return;
		choose_edges(linker, node, &record.node, &nearest, &edit);
		(void) vamana_apply_edits(&linker->graph->index, &edit, 1, VAMANA_NONE);
		if (nearest.count == 0 || (nearest.count == 1 && nearest.nodes[0].id == node))
		{
			*entry = (VamanaEntry){node, level};
			return;
		}
	} while (!attach(linker, node, &nearest, &edit.after, linking));
}
