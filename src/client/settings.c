#include "postgres.h"

#include <limits.h>

#include "utils/guc.h"

#include "client/settings.h"
#include "wire/plan.h"

int vamana_build_device = VAMANA_CHOICE_AUTO;
int vamana_rerank_device = VAMANA_CHOICE_AUTO;
int vamana_gpu_memory_limit;
int vamana_gpu_id;
int vamana_build_threads;
int vamana_build_working_type = VAMANA_WORKING_AUTO;
int vamana_build_stall_timeout = 60000;
char *vamana_engine_path;
bool vamana_background_linking = true;
bool vamana_emulate_gpu;
int vamana_service_timeout = 5000;

static const struct config_enum_entry device_choices[] = {{"auto", VAMANA_CHOICE_AUTO, false},
														  {"gpu", VAMANA_CHOICE_GPU, false},
														  {"cpu", VAMANA_CHOICE_CPU, false},
														  {NULL, 0, false}};

static const struct config_enum_entry working_types[] = {{"auto", VAMANA_WORKING_AUTO, false},
														 {"int8", VAMANA_WORKING_BYTE, false},
														 {"fp16", VAMANA_WORKING_HALF, false},
														 {"fp32", VAMANA_WORKING_FLOAT, false},
														 {NULL, 0, false}};

const char *
vamana_working_type_name(uint32 type)
{
	return working_types[type].name;
}

void
vamana_define_device_settings(void)
{
	DefineCustomEnumVariable("vamana_gpu.build_device", "Sets the device that builds an index.",
							 "With auto, a build uses the CPU where it cannot use the GPU.",
							 &vamana_build_device, VAMANA_CHOICE_AUTO, device_choices, PGC_USERSET,
							 VAMANA_GUC_FLAGS, NULL, NULL, NULL);
	DefineCustomEnumVariable(
		"vamana_gpu.rerank_device", "Sets the device that computes a scan's exact distances.",
		"With auto, a scan uses the GPU where that is faster.", &vamana_rerank_device,
		VAMANA_CHOICE_AUTO, device_choices, PGC_USERSET, VAMANA_GUC_FLAGS, NULL, NULL, NULL);
	DefineCustomIntVariable("vamana_gpu.gpu_memory_limit",
							"Sets the most GPU memory for a build, or for resident vectors.",
							"Zero allows a build whatever is free, and the vectors half of that.",
							&vamana_gpu_memory_limit, 0, 0, INT_MAX, PGC_SUSET,
							VAMANA_GUC_FLAGS | GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"vamana_gpu.service_timeout", "Sets how long the rerank service may take to answer.",
		"A service that takes longer is stopped.", &vamana_service_timeout, 5000, 1, INT_MAX,
		PGC_SUSET, VAMANA_GUC_FLAGS | GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("vamana_gpu.gpu_id", "Sets which of the host's GPUs is used.", NULL,
							&vamana_gpu_id, 0, 0, 255, PGC_SUSET, VAMANA_GUC_FLAGS, NULL, NULL,
							NULL);
	DefineCustomIntVariable("vamana_gpu.build_threads", "Sets the threads of a build's engine.",
							"Zero gives one for each core that the server may use.",
							&vamana_build_threads, 0, 0, 1024, PGC_SUSET, VAMANA_GUC_FLAGS, NULL,
							NULL, NULL);
	DefineCustomEnumVariable(
		"vamana_gpu.build_working_type", "Sets the type in which a build compares vectors.",
		"With auto, only vectors that need a wider type get one.", &vamana_build_working_type,
		VAMANA_WORKING_AUTO, working_types, PGC_USERSET, VAMANA_GUC_FLAGS, NULL, NULL, NULL);
	DefineCustomIntVariable("vamana_gpu.build_stall_timeout",
							"Sets how long a build waits for an engine that does no work.",
							"Zero waits for ever.", &vamana_build_stall_timeout, 60000, 0, INT_MAX,
							PGC_USERSET, VAMANA_GUC_FLAGS | GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomBoolVariable(
		"vamana_gpu.background_linking", "Lets background workers link pending rows.",
		"Without them, inserts, VACUUM and vamana_gpu_flush() do so.", &vamana_background_linking,
		true, PGC_SUSET, VAMANA_GUC_FLAGS, NULL, NULL, NULL);
	DefineCustomStringVariable("vamana_gpu.engine_path", "Sets the engine program's absolute path.",
							   "If empty, the engine installed with the extension is used.",
							   &vamana_engine_path, "", PGC_SUSET, VAMANA_GUC_FLAGS, NULL, NULL,
							   NULL);
	DefineCustomBoolVariable(
		"vamana_gpu.emulate_gpu", "Lets the engine's CPU device stand in for a GPU.",
		"This is for testing on a host that has none.", &vamana_emulate_gpu, false, PGC_SUSET,
		VAMANA_GUC_FLAGS | GUC_NOT_IN_SAMPLE, NULL, NULL, NULL);
}
