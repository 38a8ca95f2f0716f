# make && make install   build for the server that pg_config (or PG_CONFIG=) names
# make demo              index real vectors in a scratch server, and search them
# make test              run every test; ARGS= names parts (see test/run.py)
# make test-clients      run the recipes of docs/clients.md
# make test-packages     install from the archive and the Debian package
# make bench             measure builds and searches beside pgvector; try ARGS=--help
# make bench-all         most of the figures below, from one build of pgvector's index
# make bench-builds      the tables of docs/internals/graph.md; try ARGS=--help
# make bench-changes     the same for inserts, updates and VACUUM
# make bench-ingest      loads, inserts and searches of a growing table, beside no index
# make bench-recall      the recall that is asked for, and its time beside the best fixed list
# make bench-limit       a search beside SymphonyQG in process
# make bench-scale       builds and searches of tens of millions of rows; needs PyTorch
# make bench-cold        search an index that is larger than shared_buffers
# make bench-filters     measure filtered searches beside pgvector and a B-tree
# make bench-plans       time the planner's choice beside the other plans
# make bench-rag         the SQL of RAG applications, beside a plain top 10
# make bench-resident    time the GPU's rerank and batch search
# make bench-sparse      builds and searches of sparsevec beside pgvector
# make bench-maxsim      a build and searches of token vectors, beside a sequential scan
# make soak              random changes and crashes, for 20 minutes
# make lint              check formatting, warnings and types
# make pack              pack all this for a GPU host with no network, in the folder PACK=
# make dist, make deb    a source archive, and a Debian package, in build/
#
# NVCC= leaves CUDA out, and CUDA_ARCHS="80 90" chooses the GPUs to compile for.

SCRATCH_GOALS = demo test test-clients test-packages bench bench-all bench-builds bench-changes \
	bench-ingest bench-recall bench-limit bench-scale bench-cold bench-filters bench-plans bench-rag \
	bench-resident bench-sparse bench-maxsim soak lint pack

ifneq ($(filter $(SCRATCH_GOALS),$(MAKECMDGOALS)),)
include tools/make/scratch.mk
else
include $(addprefix tools/make/,common.mk extension.mk engine.mk checks.mk packages.mk)
endif
