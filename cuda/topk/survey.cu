/*
 * The batch search's CUDA back end.  Rows are taken in steps, each of which is screened and refined
 * against a share of the queries at a time.  All of it goes on the rerank's stream.
 */
#include "refine.cuh"
#include "scratch.cuh"

/* Every pair of a launch may pass, so this bounds its queries times its rows. */
constexpr size_t PASSED_PAIRS = 1 << 24;
constexpr size_t STEP_HALVES = 1 << 24;

/* Until the lists hold near rows, most pass.  So the steps start short, and grow this fast. */
constexpr uint32_t STEP_GROWTH = 8;

/* What a step uses.  There is one for all the surveys that are open. */
static struct Workspace
{
	uint32_t users;
	void *memory;
	VamanaSurveyRow *rows;
	Directions directions;
	Passed *passed;

	void lay_out(topk::Scratch &scratch)
	{
		rows = scratch.take<VamanaSurveyRow>(VAMANA_SURVEY_ROWS);
		directions.halves = scratch.take<__half>(STEP_HALVES);
		directions.norms = scratch.take<Norms>(VAMANA_SURVEY_ROWS);
		passed = scratch.take<Passed>(PASSED_PAIRS);
	}
} workspace;

struct Survey
{
	void *memory;
	Screen screen; /* of all the queries, and no rows */
	Directions directions;
	VamanaFound *lists;
	uint64_t rows_seen;

	bool is_product() const
	{
		return screen.plan.metric <= VAMANA_INNER_PRODUCT;
	}

	void lay_out(topk::Scratch &scratch)
	{
		const VamanaSurveyPlan &plan = screen.plan;
		size_t tiled = divide_up<size_t>(plan.queries, SCREEN_TILE) * SCREEN_TILE;

		screen.queries =
			scratch.take<float>(plan.queries * vamana_vector_bytes(plan.dims) / sizeof(float));
		screen.limits = scratch.take<float>(plan.queries);
		screen.counts = scratch.take<uint32_t>(plan.queries);
		directions.depth = divide_up<uint32_t>(plan.dims, SCREEN_DEPTH) * SCREEN_DEPTH;
		directions.halves = scratch.take<__half>(is_product() ? tiled * directions.depth : 0);
		directions.norms = scratch.take<Norms>(tiled);
		lists = scratch.take<VamanaFound>(size_t(plan.queries) * plan.width);
	}
};

/* Give an owner its arrays, zeroed, from one allocation. */
template <typename Owner>
static bool
allocate(Owner &owner)
{
	topk::Scratch sizes = {nullptr};
	VamanaFault ignored;

	owner.lay_out(sizes);
	if (!vamana_cuda_check(cudaMalloc(&owner.memory, sizes.used), __func__, &ignored))
	{
		owner.memory = nullptr;
		return false;
	}

	topk::Scratch scratch = {owner.memory};

	owner.lay_out(scratch);
	cudaMemsetAsync(owner.memory, 0, sizes.used);
	return true;
}

static void
close_survey(void *handle)
{
	auto survey = (Survey *) handle;

	cudaFree(survey->memory);
	if (--workspace.users == 0)
		cudaFree(workspace.memory);
	free(survey);
}

/* An error of a launch is reported by the next call that can fail. */
static void *
open_survey(const VamanaSurveyPlan *plan)
{
	auto survey = (Survey *) calloc(1, sizeof(Survey));

	if (!survey)
		return nullptr;
	survey->screen.plan = *plan;
	if ((workspace.users++ == 0 && !allocate(workspace)) || !allocate(*survey))
	{
		close_survey(survey);
		return nullptr;
	}
	empty_lists_kernel<<<divide_up<uint32_t>(plan->queries * plan->width, SCREEN_THREADS),
						 SCREEN_THREADS>>>(*plan, survey->lists, survey->screen.limits);
	return survey;
}

static bool
put_queries(void *handle, uint32_t first, uint32_t count, const float *queries, VamanaFault *fault)
{
	const Screen &screen = ((Survey *) handle)->screen;
	size_t bytes = screen.plan.dims * sizeof(float);

	CUDA_TRY(cudaMemcpy2D((void *) screen.query(first), vamana_vector_bytes(screen.plan.dims),
						  queries, bytes, bytes, count, cudaMemcpyHostToDevice));
	return true;
}

struct QueryOf
{
	Screen screen;

	__device__ const float *operator()(uint32_t number) const
	{
		return screen.query(number);
	}
};

struct RowOf
{
	const VamanaSurveyRow *rows;

	__device__ const float *operator()(uint32_t number) const
	{
		return (const float *) rows[number].vector;
	}
};

/* The first query serves as the centre. */
template <typename VectorOf>
static void
make_directions(const Survey &survey, VectorOf vector_of, uint32_t count, Directions out)
{
	if (survey.is_product())
		direction_kernel<<<divide_up<uint32_t>(count, SCREEN_WARPS), SCREEN_THREADS>>>(
			survey.screen.plan, vector_of, count, survey.screen.queries, out);
}

static void
screen_and_refine(const Survey &survey, const Screen &screen, uint32_t first_query)
{
	using Narrow = topk::SmallSelector<FoundOrder>;
	using Wide = topk::LargeSelector<FoundOrder>;

	static_assert(VAMANA_SURVEY_WIDTH <= Wide::CAPACITY);

	uint32_t tile = survey.is_product() ? SCREEN_TILE : direct::TILE;
	dim3 grid(divide_up(screen.query_count, tile), divide_up(screen.row_count, tile));
	VamanaFound *lists = survey.lists + size_t(first_query) * screen.plan.width;

	if (survey.is_product())
		product::kernel<<<grid, SCREEN_THREADS, sizeof(product::Memory)>>>(
			screen, survey.directions.from(first_query), workspace.directions);
	else if (screen.plan.metric == VAMANA_L1)
		direct::kernel<direct::AbsoluteDifferences><<<grid, SCREEN_THREADS>>>(screen);
	else
		direct::kernel<direct::BitCounts><<<grid, SCREEN_THREADS>>>(screen);

	if (screen.plan.width <= Narrow::CAPACITY / 2)
		refine_kernel<Narrow><<<screen.query_count, Narrow::Group::THREADS>>>(screen, lists);
	else
		refine_kernel<Wide><<<screen.query_count, Wide::Group::THREADS>>>(screen, lists);
}

static void
take_step(const Survey &survey, const VamanaSurveyRow *rows, uint32_t count)
{
	const Screen &all = survey.screen;
	uint32_t share = PASSED_PAIRS / count / SCREEN_TILE * SCREEN_TILE;

	workspace.directions.depth = survey.directions.depth;
	make_directions(survey, RowOf{rows}, count, workspace.directions);
	for (uint32_t first = 0; first < all.plan.queries; first += share)
		screen_and_refine(survey,
						  {all.plan, rows, count, std::min(share, all.plan.queries - first),
						   all.query(first), all.limits + first, all.counts + first,
						   workspace.passed},
						  first);
}

static bool
add_rows(void *handle, const VamanaSurveyRow *rows, uint32_t count, VamanaFault *fault)
{
	Survey &survey = *(Survey *) handle;
	const VamanaSurveyPlan &plan = survey.screen.plan;
	uint64_t longest = STEP_HALVES / survey.directions.depth / SCREEN_TILE * SCREEN_TILE;

	/* With one call's work queued at most, a rerank never waits for more. */
	CUDA_TRY(cudaStreamSynchronize(nullptr));
	CUDA_TRY(cudaMemcpy(workspace.rows, rows, count * sizeof(*rows), cudaMemcpyHostToDevice));
	CUDA_TRY(cudaFuncSetAttribute(product::kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
								  sizeof(product::Memory)));
	if (survey.rows_seen == 0)
		make_directions(survey, QueryOf{survey.screen}, plan.queries, survey.directions);
	for (uint32_t done = 0, step; done < count; done += step)
	{
		step = std::min<uint64_t>(
			{count - done, longest, STEP_GROWTH * (survey.rows_seen + plan.width)});
		take_step(survey, workspace.rows + done, step);
		survey.rows_seen += step;
	}
	CUDA_TRY(cudaGetLastError());
	return true;
}

static bool
get_lists(void *handle, uint32_t first, uint32_t count, VamanaFound *lists, VamanaFault *fault)
{
	const Survey &survey = *(Survey *) handle;
	size_t width = survey.screen.plan.width;

	CUDA_TRY(cudaMemcpy(lists, survey.lists + first * width, count * width * sizeof(*lists),
						cudaMemcpyDeviceToHost));
	return true;
}

const VamanaSurveyor vamana_cuda_surveyor = {open_survey, put_queries, add_rows, get_lists,
											 close_survey};
