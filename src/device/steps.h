/*
 * The light operations of a build.  A *step* is a function of its arguments and an item's number,
 * compiled for both devices, and run for all items at once.
 */
#ifndef VAMANA_DEVICE_STEPS_H
#define VAMANA_DEVICE_STEPS_H

#include "device/steps/centres.h"
#include "device/steps/codes.h"
#include "device/steps/emit.h"
#include "device/steps/link.h"
#include "device/steps/longest.h"
#include "device/steps/near.h"
#include "device/steps/precise.h"
#include "device/steps/repair.h"
#include "device/steps/shards.h"
#include "device/steps/vertices.h"
#include "device/steps/working.h"

/* X(name, the type of its arguments, whether it is wide: see lanes.h) */
#define VAMANA_STEPS(X) \
	X(describe_row, VamanaArrival, true) \
	X(key_by_row, VamanaVertices, false) \
	X(key_by_point, VamanaVertices, false) \
	X(mark_duplicate_list, VamanaVertices, true) \
	X(start_duplicate_list, VamanaVertices, false) \
	X(key_by_level, VamanaVertices, false) \
	X(place_vertex, VamanaVertices, false) \
	X(decode_sample, VamanaConversion, true) \
	X(decode_vertex, VamanaConversion, true) \
	X(sample_vertex, VamanaConversion, true) \
	X(convert_vertex, VamanaConversion, true) \
	X(count_blurred, VamanaConversion, false) \
	X(sketch_vertex, VamanaSketching, true) \
	X(start_partition, VamanaSplit, false) \
	X(find_cell, VamanaSplit, false) \
	X(rank_node, VamanaNear, false) \
	X(fill_leaf, VamanaNear, false) \
	X(set_limit, VamanaNear, false) \
	X(sample_near, VamanaNear, false) \
	X(hash_edges, VamanaLinkStep, false) \
	X(pick_batch, VamanaLinkStep, false) \
	X(offer_edges, VamanaLinkStep, true) \
	X(find_lost, VamanaLinkStep, false) \
	X(offer_lost, VamanaLinkStep, false) \
	X(take_offers, VamanaLinkStep, true) \
	X(prepend_offers, VamanaLinkStep, false) \
	X(key_by_length, VamanaLongest, false) \
	X(draw_longer, VamanaLongest, false) \
	X(lead_to_longer, VamanaLongest, false) \
	X(gather_item, VamanaGather, true) \
	X(scatter_word, VamanaGather, false) \
	X(rename_group, VamanaRenaming, false) \
	X(rename_edges, VamanaRenaming, false) \
	X(spread, VamanaRepair, false) \
	X(find_orphan, VamanaRepair, false) \
	X(claim_adopter, VamanaRepair, false) \
	X(join_adopter, VamanaRepair, false) \
	X(mark_imprecise, VamanaPrecise, true) \
	X(spread_imprecise, VamanaPrecise, true) \
	X(list_wanted, VamanaPrecise, false) \
	X(tag_wanted, VamanaPrecise, false) \
	X(check_point, VamanaPrecise, true) \
	X(list_member, VamanaPrecise, false) \
	X(take_member_edges, VamanaPrecise, false) \
	X(measure_vertex, VamanaCentres, true) \
	X(start_cluster, VamanaCentres, false) \
	X(unite_coarse, VamanaCentres, false) \
	X(mark_cluster, VamanaCentres, false) \
	X(average_cluster, VamanaCentres, true) \
	X(adopt_centre, VamanaCentres, true) \
	X(recentre_row, VamanaCentres, false) \
	X(key_vertex_by_row, VamanaRowOrder, false) \
	X(rank_by_row, VamanaRowOrder, false) \
	X(size_duplicate_list, VamanaEmit, false) \
	X(describe_node, VamanaEmit, true)

#define VAMANA_STEP_NAME(name, Arguments, wide) VAMANA_STEP_##name,

typedef enum VamanaStep
{
	VAMANA_STEPS(VAMANA_STEP_NAME) VAMANA_STEP_COUNT
} VamanaStep;

#endif
