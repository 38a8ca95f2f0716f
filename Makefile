# make && make install   build for the server that pg_config (or PG_CONFIG=) names
# make demo              index real vectors in a scratch server, and search them
# make test              run every test; ARGS= names parts (see test/run.py)
# make bench             measure builds and searches beside pgvector; try ARGS=--help
# make bench-changes     the same for inserts, updates and VACUUM
# make bench-plans       time the planner's choice beside the other plans
# make soak              random changes and crashes, for 20 minutes
# make lint              check formatting, warnings and types
# make pack              pack all this for a GPU host with no network, in the folder PACK=
#
# NVCC= leaves CUDA out, and CUDA_ARCHS="80 90" chooses the GPUs to compile for.

SCRATCH_GOALS = demo test bench bench-changes bench-plans soak lint pack

ifneq ($(filter $(SCRATCH_GOALS),$(MAKECMDGOALS)),)
include tools/make/scratch.mk
else
include tools/make/common.mk tools/make/extension.mk tools/make/engine.mk tools/make/checks.mk
endif
