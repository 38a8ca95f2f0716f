# The goals that work in a private PostgreSQL, which tools/with-env finds or sets up.

include tools/make/nvcc.mk

PACK ?= build/pack
PACK_PYTHON ?= 3.12

# What is built only to run here needs code for this host's GPUs alone, or for any one if it has none.
HOST_ARCHS := $(sort $(subst .,,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader \
	2>/dev/null | grep -x '[0-9.]*')))
ifeq ($(filter pack,$(MAKECMDGOALS)),)
export CUDA_ARCHS ?= $(if $(HOST_ARCHS),$(if $(filter-out $(KNOWN_ARCHS),$(HOST_ARCHS)),75,$(HOST_ARCHS)),75)
endif

# PG_CONFIG and DESTDIR are given last, so that no setting of the user's can aim at their own server.
JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
BUILD = +@tools/with-env sh -c 'echo "Building (the first time takes a few minutes)" && \
	exec $(MAKE) -s $(JOBS) "$$@" PG_CONFIG="$$PG_PREFIX/bin/pg_config" DESTDIR=' make
RUN = @tools/with-env python3

# These parts run no test program. The server's tests run one if there is nvcc: the mock engine.
PARTS_WITHOUT_PROGRAMS = regress isolation $(if $(NVCC),,server)

.PHONY: $(SCRATCH_GOALS) clean
.NOTPARALLEL:

demo:
	$(BUILD) install
	$(RUN) -m bench.demo $(ARGS)

test:
	$(BUILD) install $(if $(filter-out $(PARTS_WITHOUT_PROGRAMS),$(or $(ARGS),all)),test-programs)
	$(RUN) test/run.py $(ARGS)

test-clients:
	$(BUILD) install
	@VAMANA_PYTHON=clients tools/with-env python3 -m pytest -q test/outside/test_clients.py $(ARGS)

test-packages:
	$(RUN) -m pytest -q test/outside/test_packages.py $(ARGS)

bench:
	$(BUILD) install
	$(RUN) -m bench.search $(ARGS)

bench-all:
	$(BUILD) install
	$(RUN) -m bench.everything $(ARGS)

bench-builds:
	$(BUILD) install build/test/bench/graph
	$(RUN) -m bench.builds $(ARGS)

bench-changes bench-ingest bench-recall bench-limit bench-scale bench-cold bench-filters bench-plans bench-rag bench-resident bench-sparse bench-maxsim:
	$(BUILD) install
	$(RUN) -m $(subst -,.,$@) $(ARGS)

soak:
	$(BUILD) install
	$(RUN) -m bench.soak $(ARGS)

lint:
	@tools/with-env tools/lint
	$(BUILD) --keep-going lint-compiled

pack:
	$(BUILD) install pack-programs
	@tools/with-env tools/pack '$(PACK)' $(PACK_PYTHON)

clean:
	+@$(MAKE) clean
