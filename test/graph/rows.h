/*
 * Seeded rows for tests of the builder, in the shapes that break indexes.
 */
#ifndef VAMANA_TEST_GRAPH_ROWS_H
#define VAMANA_TEST_GRAPH_ROWS_H

#include <float.h>
#include <string.h>

#include "check.h"
#include "core/simd.h"
#include "core/space.h"
#include "wire/plan.h"

typedef struct Rows
{
	float *points;
	VamanaRowTag *tags;
	uint32_t count;
	uint32_t dims;			/* the floats of a row */
	uint32_t string_metric; /* 0 unless they hold bits */
	uint32_t percent_gone;	/* of the rows, by the time that a build wants them again */
} Rows;

static inline void *
zeroed(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (!memory)
		abort();
	return memory;
}

static inline float *
row_point(const Rows *rows, size_t i)
{
	return rows->points + i * rows->dims;
}

/* The squared distance from a row: in floats, unless they may have overflowed or underflowed. */
VAMANA_VECTORISED __attribute__((unused)) static double
distance_to(const Rows *rows, size_t i, const float *other)
{
	const float *point = row_point(rows, i);
	float sum = 0;

	if (rows->string_metric)
		return vamana_string_distance(rows->string_metric, point, other, rows->dims);
#pragma omp simd reduction(+ : sum)
	for (size_t j = 0; j < rows->dims; j++)
		sum += (point[j] - other[j]) * (point[j] - other[j]);
	return sum > 1e-20F && sum < FLT_MAX ? sum : vamana_point_distance(point, other, rows->dims);
}

/* Convert a row's number to the row identifier in its tag, and back. */
static inline uint64_t
tag_of(uint64_t i)
{
	return i / 100 << 16 | (i % 100 + 1);
}

static inline uint64_t
number_of(uint64_t tag)
{
	return (tag >> 16) * 100 + (tag & UINT16_MAX) - 1;
}

static inline Rows
zero_rows(uint32_t count, uint32_t dims)
{
	Rows rows = {(float *) zeroed(count, dims * sizeof(float)),
				 (VamanaRowTag *) zeroed(count, sizeof(VamanaRowTag)),
				 count,
				 dims,
				 0,
				 0};

	for (uint32_t i = 0; i < count; i++)
	{
		rows.tags[i].row = tag_of(i);
		rows.tags[i].length = 1;
	}
	return rows;
}

/* Normal values, which shrink along the dimensions as those of real data do. */
static inline Rows
plain_rows(uint32_t count, uint32_t dims, uint64_t seed)
{
	Rows rows = zero_rows(count, dims);
	Random random = {seed, 0};

	for (uint32_t i = 0; i < count; i++)
		for (uint32_t j = 0; j < dims; j++)
			row_point(&rows, i)[j] = random_normal(&random) * 8 / (float) (8 + j % 96);
	return rows;
}

static inline void
free_rows(Rows *rows)
{
	free(rows->points);
	free(rows->tags);
}

/*
 * Strings whose bits say on which side of some planes a row of a few dimensions lies.  A positive
 * bias moves the planes, so that the strings are sparse, and unequally so.
 */
static inline Rows
string_rows(uint32_t count, uint32_t bits, VamanaMetric metric, float bias)
{
	const uint32_t latent = 8;
	Rows places = plain_rows(count, latent, 1);
	Rows planes = plain_rows(bits, latent, 2);
	Rows rows = zero_rows(count, (bits + 31) / 32);

	rows.string_metric = metric;
	for (uint32_t i = 0; i < count; i++)
		for (uint32_t bit = 0; bit < bits; bit++)
		{
			float side = 0;

			for (uint32_t j = 0; j < latent; j++)
				side += row_point(&places, i)[j] * row_point(&planes, bit)[j];
			((uint8_t *) row_point(&rows, i))[bit / 8] |= (side > bias) << (7 - bit % 8);
		}
	free_rows(&places);
	free_rows(&planes);
	return rows;
}

/* Scale and then shift some rows, keeping their values within the range of a float. */
static inline void
move_rows(Rows *rows, uint32_t first, uint32_t count, double factor, double offset)
{
	for (float *x = row_point(rows, first); x < row_point(rows, first + count); x++)
		*x = (float) fmax(-FLT_MAX, fmin(*x * factor + offset, FLT_MAX));
}

/* Move each run of size rows to a place of its own, about this far along each axis. */
static inline void
scatter_rows(Rows *rows, uint32_t size, double distance)
{
	for (uint32_t i = 0; i < rows->count; i++)
	{
		Random random = {vamana_hash(size, i / size), 0};

		for (uint32_t j = 0; j < rows->dims; j++)
			row_point(rows, i)[j] += (float) (distance * random_normal(&random));
	}
}

static inline void
shuffle_rows(Rows *rows, uint64_t seed)
{
	for (uint32_t i = rows->count; i > 1; i--)
	{
		uint32_t other = (uint32_t) (vamana_hash(seed, i) % i);
		VamanaRowTag tag = rows->tags[other];

		rows->tags[other] = rows->tags[i - 1];
		rows->tags[i - 1] = tag;
		for (uint32_t j = 0; j < rows->dims; j++)
		{
			float value = row_point(rows, other)[j];

			row_point(rows, other)[j] = row_point(rows, i - 1)[j];
			row_point(rows, i - 1)[j] = value;
		}
	}
}

#endif
