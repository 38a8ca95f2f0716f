#include "postgres.h"

#include <float.h>

#include "utils/float.h"

#include "filter/linear.h"

double
vamana_linear_value(const VamanaLinear *form, double distance)
{
	double value = distance;

	for (int i = 0; i < form->count; i++)
		switch (form->operations[i])
		{
			case VAMANA_ADD:
				value += form->operands[i];
				break;
			case VAMANA_SUBTRACT:
				value -= form->operands[i];
				break;
			case VAMANA_MULTIPLY:
				value *= form->operands[i];
				break;
			case VAMANA_DIVIDE:
				value /= form->operands[i];
				break;
		}
	return value;
}

int
vamana_linear_direction(const VamanaLinear *form)
{
	int direction = 1;

	for (int i = 0; i < form->count; i++)
		if (!isfinite(form->operands[i]))
			return 0;
		else if (form->operations[i] >= VAMANA_MULTIPLY)
			direction *= (form->operands[i] > 0) - (form->operands[i] < 0);
	return direction;
}

/* As PostgreSQL compares, to which NaN is the greatest value. */
static bool
passes(const VamanaLinear *form, StrategyNumber strategy, double bound, double distance)
{
	int order = float8_cmp_internal(vamana_linear_value(form, distance), bound);

	if (order == 0)
		return strategy == BTLessEqualStrategyNumber || strategy == BTGreaterEqualStrategyNumber;
	return (order < 0) == (strategy < BTEqualStrategyNumber);
}

/* The double that is this many doubles from zero. */
static double
double_at(int64 place)
{
	uint64 bits = place < 0 ? (uint64) -place | UINT64_C(1) << 63 : (uint64) place;
	double value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

/*
 * Each step keeps or reverses the order of doubles, so bisection finds the very last that passes.
 */
void
vamana_limit_tighten(VamanaDistanceLimit *limit, const VamanaLinear *form, StrategyNumber strategy,
					 double bound)
{
	int64 fails = INT64_C(0x7FF0000000000000); /* the place of infinity */
	int64 may_pass = -fails;

	limit->takes_nulls = false;
	limit->takes_nans &= passes(form, strategy, bound, NAN);

	/* Lower bounds say nothing of distances beyond a float's range. */
	if (vamana_linear_direction(form) == 0 || passes(form, strategy, bound, INFINITY) ||
		passes(form, strategy, bound, FLT_MAX))
		return;
	while (may_pass + 1 < fails)
	{
		int64 middle = may_pass + (int64) (((uint64) fails - (uint64) may_pass) / 2);

		*(passes(form, strategy, bound, double_at(middle)) ? &may_pass : &fails) = middle;
	}
	limit->most = Min(limit->most, double_at(may_pass));
}
