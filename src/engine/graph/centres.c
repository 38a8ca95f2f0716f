/*
 * Choosing further centres from which RaBitQ takes residuals, and coding rows from them.
 *
 * Every vertex starts with the mean as its centre.  Vertices whose codes would then be too coarse
 * are united with their neighbours into clusters.  Each cluster gets a new centre, which its
 * vertices adopt if it is nearer.  This repeats while any vertex is coarsely coded.
 */
#include "engine/graph/phases.h"

/* Clusters get their centres in one round.  Along a curve or a sheet, a round can double them. */
#define MAX_ROUNDS 32

/* Unite the coarsely coded vertices into clusters, and return the number of clusters. */
static uint32_t
find_clusters(VamanaDevice *device, const VamanaCentres *centres)
{
	uint32_t vertices = centres->near.count;

	VAMANA_DO(device, fill, centres->marks, 0, (vertices + 1) * sizeof(uint32_t));
	VAMANA_EACH(device, start_cluster, centres, vertices);
	VAMANA_EACH(device, unite_coarse, centres, vertices);
	VAMANA_EACH(device, mark_cluster, centres, vertices);
	VAMANA_DO(device, scan, centres->marks, vertices + 1);
	return vamana_fetch(device, centres->marks + vertices);
}

static void
add_centres(VamanaDevice *device, VamanaCentres *centres, uint32_t most)
{
	uint32_t vertices = centres->near.count;

	centres->radii = vamana_device_alloc(device, vertices, sizeof(double));
	centres->coarse_radii = vamana_device_alloc(device, vertices, sizeof(double));
	centres->clusters = vamana_device_alloc(device, vertices, sizeof(uint32_t));
	centres->seeds = vamana_device_alloc(device, vertices, sizeof(uint32_t));
	centres->marks = vamana_device_alloc(device, vertices + 1, sizeof(uint32_t));
	VAMANA_EACH(device, measure_vertex, centres, vertices);
	for (uint32_t round = 0; round < MAX_ROUNDS; round++)
	{
		uint32_t clusters = find_clusters(device, centres);

		if (clusters == 0 || centres->count + clusters > most)
			break;
		VAMANA_EACH(device, average_cluster, centres, vertices);
		VAMANA_EACH(device, adopt_centre, centres, vertices);
		centres->count += clusters;
	}
}

void
vamana_open_centres(VamanaBuilder *builder, const VamanaSource *members)
{
	VamanaDevice *device = builder->device;
	VamanaCentres *centres = &builder->centres;

	*centres = (VamanaCentres){.source = *members,
							   .values = builder->recode.centres,
							   .coarse_ratio = vamana_coarse_ratio(&members->layout),
							   .count = 1};
	centres->centres = vamana_device_alloc_filled(device, members->count, sizeof(uint32_t), 0);
	centres->recoded = vamana_device_alloc_filled(device, builder->wanted, sizeof(uint32_t), 0xFF);
}

void
vamana_choose_centres(VamanaBuilder *builder, const VamanaNear *near)
{
	builder->centres.near = *near;
	add_centres(builder->device, &builder->centres, builder->most_centres);
}

void
vamana_recode_members(VamanaBuilder *builder)
{
	const VamanaCentres *centres = &builder->centres;
	VamanaEncode *encode = &builder->recode;

	if (centres->count <= 1 || !vamana_is_sound(builder->device))
		return;
	builder->summary.centres = centres->count;
	encode->points = centres->source.exact;
	encode->codes = centres->source.codes;
	encode->slots = centres->recoded;
	encode->count = builder->wanted;
	VAMANA_EACH(builder->device, recentre_row, centres, centres->source.count);
	VAMANA_DO(builder->device, encode, encode);
}
