EXTENSION = vamana_gpu
MODULE_big = vamana_gpu
DATA = $(wildcard sql/vamana_gpu--*.sql)
REGRESS = $(sort $(basename $(notdir $(filter-out $(DATA),$(wildcard sql/*.sql)))))
OBJS = $(patsubst %.c,%.o,$(wildcard $(addsuffix /*.c,$(addprefix src/,core wire am gpu sql))))
EXTRA_CLEAN = build $(OBJS:.o=.d)

# Codes must have the same bits wherever they are made, so nothing may be fused.
MATH_FLAGS = -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd
PG_CPPFLAGS = -Isrc
PG_CFLAGS = $(MATH_FLAGS) -MMD -MP
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# conda-forge's PostgreSQL names a compiler, and a header, that only its own build host had.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = gcc
override CPPFLAGS += -idirafter src/port
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
endif

-include $(OBJS:.o=.d)

# The engine
NVCC ?= $(shell command -v nvcc)
CUDA_ARCHS ?= 75 80 86 89 90
ENGINE_CFLAGS = -std=gnu11 -g $(MATH_FLAGS) -Wall -Wextra -D_GNU_SOURCE -Isrc -Icuda -pthread -MMD -MP
NVCC_FLAGS = -std=c++17 -O3 -lineinfo -Isrc -Icuda -MMD -MP -Xcompiler -Wall,-Wextra \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch))
ENGINE_SOURCES = $(filter-out src/helper/main.c,$(wildcard src/core/*.c src/wire/*.c src/helper/*.c src/helper/*/*.c))
ENGINE_LINK = $(CC) -pthread
ifneq ($(NVCC),)
ENGINE_SOURCES += $(wildcard cuda/*.cu cuda/*/*.cu)
ENGINE_CFLAGS += -DVAMANA_WITH_CUDA
ENGINE_LINK = $(NVCC) -Wno-deprecated-gpu-targets
endif
ENGINE_OBJS = $(ENGINE_SOURCES:%=build/%.o)

build/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ENGINE_CFLAGS) -c $< -o $@

build/%.cu.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -c $< -o $@

build/libengine.a: $(ENGINE_OBJS)
	rm -f $@ && ar rcs $@ $^

build/vamana_gpu_engine: build/src/helper/main.c.o build/libengine.a
	$(ENGINE_LINK) $^ -lm -o $@

# Each file of test/unit, test/gpu and test/bench is one program.
build/test/%: build/test/%.c.o build/libengine.a
	$(ENGINE_LINK) $^ -lm -o $@

build/test/%: build/test/%.cu.o build/libengine.a
	$(ENGINE_LINK) $^ -lm -o $@

build/test/%.c.o: ENGINE_CFLAGS += -Itest
build/test/%.cu.o: NVCC_FLAGS += -Itest
.SECONDARY:
-include $(shell find build -name '*.d' 2>/dev/null)

ifneq ($(wildcard src/helper/main.c),)
all: build/vamana_gpu_engine
install: install-engine
endif
.PHONY: install-engine
install-engine: build/vamana_gpu_engine installdirs
	$(INSTALL_PROGRAM) $< '$(DESTDIR)$(pkglibdir)/'
