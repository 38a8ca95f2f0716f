/*
 * Compiling scan keys into a filter.  Each key becomes a set of ranges of its column's keys (see
 * storage/columns.h), and the sets of one column are intersected.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/date.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "filter/filter.h"
#include "filter/local_time.h"

/* The keys that one scan key takes, as they are gathered. */
typedef struct Gathering
{
	const VamanaColumn *column;
	Oid type; /* the column's own, which for an enum is not its operator class's */
	ScanKeyData key;
	int capacity;
	VamanaCondition set;
} Gathering;

static VamanaRange *
allocate_ranges(Size count)
{
	return palloc_extended(count * sizeof(VamanaRange), MCXT_ALLOC_HUGE);
}

static int
compare_ranges(const void *a, const void *b)
{
	VamanaKey one = ((const VamanaRange *) a)->low;
	VamanaKey other = ((const VamanaRange *) b)->low;

	CHECK_FOR_INTERRUPTS();
	return (one > other) - (one < other);
}

/* Sort the ranges, and join those that overlap or touch. */
static void
tidy(VamanaCondition *set)
{
	VamanaRange *ranges = set->ranges;
	int kept = 0;

	qsort(ranges, set->count, sizeof(VamanaRange), compare_ranges);
	for (int i = 0; i < set->count; i++)
	{
		if (kept == 0 || (ranges[i].low > 0 && ranges[i].low - 1 > ranges[kept - 1].high))
			ranges[kept++] = ranges[i];
		else
			ranges[kept - 1].high = Max(ranges[kept - 1].high, ranges[i].high);
	}
	set->count = kept;
}

/* Add a range.  An array may repeat its elements, so a full set is tidied before it is enlarged. */
static void
add_range(Gathering *gathering, VamanaKey low, VamanaKey high)
{
	VamanaCondition *set = &gathering->set;

	if (set->count == gathering->capacity)
	{
		tidy(set);
		gathering->capacity = Max(gathering->capacity, 2 * set->count);
		set->ranges = repalloc_huge(set->ranges, gathering->capacity * sizeof(VamanaRange));
	}
	set->ranges[set->count++] = (VamanaRange){low, high};
}

/* Add each enum label that the operator accepts.  Labels' OIDs say nothing of their order. */
static void
add_labels(Gathering *gathering, Datum bound)
{
	Relation labels = table_open(EnumRelationId, AccessShareLock);
	ScanKeyData of_type;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&of_type, Anum_pg_enum_enumtypid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(getBaseType(gathering->type)));
	scan = systable_beginscan(labels, EnumTypIdLabelIndexId, true, NULL, 1, &of_type);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Oid label = ((Form_pg_enum) GETSTRUCT(tuple))->oid;

		if (DatumGetBool(FunctionCall2(&gathering->key.sk_func, ObjectIdGetDatum(label), bound)))
			add_range(gathering, label, label);
	}
	systable_endscan(scan);
	table_close(labels, AccessShareLock);
}

/* Add a run of dates or timestamps that compare alike, if the operator takes its first. */
static void
add_run(Gathering *gathering, int64 first, int64 last, Datum bound)
{
	const VamanaColumn *column = gathering->column;
	VamanaKey key = 0;
	Datum value =
		column->type == DATEOID ? DateADTGetDatum((DateADT) first) : TimestampGetDatum(first);

	if (first > last || !DatumGetBool(FunctionCall2(&gathering->key.sk_func, value, bound)))
		return;
	(void) vamana_key_of(column, column->type, value, &key);
	add_range(gathering, key, key + ((uint64) last - (uint64) first));
}

/* Add the dates or timestamps that the operator accepts against a time of a wider type. */
static void
add_local_times(Gathering *gathering, Oid type, Datum bound)
{
	bool of_days = gathering->column->type == DATEOID;
	int64 earliest = of_days ? DATEVAL_NOBEGIN : DT_NOBEGIN;
	int64 latest = of_days ? DATEVAL_NOEND : DT_NOEND;
	int64 breaks[VAMANA_MAX_BREAKPOINTS];
	int count =
		vamana_time_breakpoints(gathering->column->type, type, DatumGetTimestamp(bound), breaks);

	add_run(gathering, earliest, earliest, bound);
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			add_run(gathering, breaks[i - 1] + 1, breaks[i] - 1, bound);
		add_run(gathering, breaks[i], breaks[i], bound);
	}
	add_run(gathering, latest, latest, bound);
}

/* Add the keys that the operator accepts against a value, where keys are ordered as values are. */
static void
add_by_key(Gathering *gathering, Oid type, Datum value)
{
	const VamanaColumn *column = gathering->column;
	StrategyNumber strategy = gathering->key.sk_strategy;
	bool takes_less = strategy < BTEqualStrategyNumber;
	bool takes_greater = strategy > BTEqualStrategyNumber;
	bool strict = strategy == BTLessStrategyNumber || strategy == BTGreaterStrategyNumber;
	VamanaKey most = vamana_key_max(column);
	VamanaKey key = 0;
	int side = vamana_key_of(column, type, value, &key);

	if (side != 0)
	{
		if (side > 0 ? takes_less : takes_greater)
			add_range(gathering, 0, most);
	}
	else if (!strict || key != (takes_less ? 0 : most))
		add_range(gathering, takes_less ? 0 : key + strict, takes_greater ? most : key - strict);
}

/* Add the keys of all values for which `column <operator> value` is true. */
static void
add_comparison(Gathering *gathering, Datum value)
{
	Oid own = gathering->column->type;
	Oid type = OidIsValid(gathering->key.sk_subtype) ? gathering->key.sk_subtype : own;

	if (type == ANYENUMOID && gathering->key.sk_strategy != BTEqualStrategyNumber)
		add_labels(gathering, value);
	else if ((own == DATEOID && type != DATEOID) || (own == TIMESTAMPOID && type == TIMESTAMPTZOID))
		add_local_times(gathering, type, value);
	else
		add_by_key(gathering, type, value);
}

static void
add_elements(Gathering *gathering, ArrayType *array)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	Datum value;
	bool is_null;

	while (array_iterate(elements, &value, &is_null))
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_null)
			add_comparison(gathering, value);
	}
}

static VamanaCondition
condition_of(const VamanaIndex *index, const ScanKeyData *key)
{
	int column = key->sk_attno - 2;
	Gathering gathering = {
		.column = &index->columns.items[column],
		.type = TupleDescAttr(RelationGetDescr(index->rel), column + 1)->atttypid,
		.key = *key,
		.capacity = 1,
		.set = {.column = column,
				.takes_null = key->sk_flags & SK_SEARCHNULL,
				.ranges = allocate_ranges(1)},
	};

	if (key->sk_flags & SK_SEARCHNOTNULL)
		add_range(&gathering, 0, vamana_key_max(gathering.column));
	else if (key->sk_flags & SK_ISNULL)
		return gathering.set;
	else if (key->sk_flags & SK_SEARCHARRAY)
		add_elements(&gathering, DatumGetArrayTypeP(key->sk_argument));
	else
		add_comparison(&gathering, key->sk_argument);
	tidy(&gathering.set);
	return gathering.set;
}

static VamanaCondition
intersect(const VamanaCondition *a, const VamanaCondition *b)
{
	VamanaCondition both = {.column = a->column,
							.takes_null = a->takes_null && b->takes_null,
							.ranges = allocate_ranges((Size) a->count + b->count)};

	for (int i = 0, j = 0; i < a->count && j < b->count;)
	{
		VamanaRange common = {Max(a->ranges[i].low, b->ranges[j].low),
							  Min(a->ranges[i].high, b->ranges[j].high)};

		if (common.low <= common.high)
			both.ranges[both.count++] = common;
		if (a->ranges[i].high == common.high)
			i++;
		else
			j++;
	}
	return both;
}

/* Add a condition on a filter column.  Returns false if no row can pass any more. */
static bool
restrict_column(VamanaFilter *filter, VamanaCondition added)
{
	VamanaCondition *condition = filter->conditions;

	while (condition < filter->conditions + filter->count && condition->column != added.column)
		condition++;
	if (condition == filter->conditions + filter->count)
		filter->conditions[filter->count++] = added;
	else
		*condition = intersect(condition, &added);

	filter->hashed |= filter->columns->items[added.column].type == TEXTOID && !added.takes_null;
	return condition->takes_null || condition->count > 0;
}

/* Add a NULL test of the vector.  Returns false if no row can pass any more. */
static bool
restrict_vector(VamanaFilter *filter, const ScanKeyData *key)
{
	if (key->sk_flags & SK_SEARCHNULL)
		filter->takes_vectors = false;
	else
		filter->limit.takes_nulls = false;
	return filter->takes_vectors || filter->limit.takes_nulls;
}

bool
vamana_filter_compile(VamanaFilter *filter, const VamanaIndex *index, const ScanKeyData *keys,
					  int count, const Bitmapset *skipped, VamanaDistanceLimit limit)
{
	bool possible = true;

	/* A cosine that overflows is NaN, and its lower bound is 0. */
	if (limit.takes_nans && index->meta.layout.metric == VAMANA_COSINE)
		limit.most = Max(limit.most, 0);
	*filter = (VamanaFilter){.columns = &index->columns, .takes_vectors = true, .limit = limit};
	for (int i = 0; i < count; i++)
		if (!bms_is_member(i, skipped))
			possible &= keys[i].sk_attno == 1
							? restrict_vector(filter, &keys[i])
							: restrict_column(filter, condition_of(index, &keys[i]));
	return possible;
}
