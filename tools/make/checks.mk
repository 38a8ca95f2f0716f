# The programs that `make test` runs, and the part of `make lint` that compiles.

programs = $(addprefix $1/,$(basename $(wildcard $2/*.c $(if $(NVCC),$2/*.cu))))

SANITIZE = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
HAVE_ASAN = $(filter /%,$(shell $(CC) -print-file-name=libasan.so))

build/asan/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ENGINE_CFLAGS) -O2 $(SANITIZE) -c $< -o $@

build/asan/libengine.a: $(CPU_SOURCES:%=build/asan/%.o)
	rm -f $@ && ar rcs $@ $^

build/asan/test/%: build/asan/test/%.c.o build/asan/libengine.a
	$(CC) -pthread $(SANITIZE) $^ -lm -o $@

PLAIN_TESTS = $(call programs,build,test/unit) $(if $(NVCC),$(call programs,build,test/gpu))
ASAN_TESTS = $(if $(HAVE_ASAN),$(call programs,build/asan,test/unit))
BENCHMARKS = $(if $(NVCC),$(call programs,build,test/bench))

# An engine whose CUDA calls fail as a test asks.
MOCKED = cudaDriverGetVersion cudaGetDeviceCount cudaSetDevice cudaLaunchKernel \
	cudaMemcpyFromSymbol access
MOCK_ENGINE = $(if $(NVCC),build/test/mock/engine)

build/test/mock/engine: build/test/mock/cuda.c.o build/src/engine/main.c.o build/libengine.a
	$(ENGINE_LINK) $(MOCKED:%=-Xlinker --wrap=%) $^ -lm -o $@

# build/programs lists what this build made, so that nothing left by another is run.
.PHONY: test-programs pack-programs lint-compiled
test-programs: $(PLAIN_TESTS) $(ASAN_TESTS) $(MOCK_ENGINE)
pack-programs: $(PLAIN_TESTS) $(BENCHMARKS)
test-programs pack-programs:
	@printf '%s\n' $^ > build/programs

# The core's tests for 64-bit Arm, with Debian's gcc-aarch64-linux-gnu and qemu-user.
ARM_TESTS = $(addprefix build/arm/,dot codes maxsim)

build/arm/%: test/unit/%.c $(wildcard src/core/*)
	@mkdir -p $(@D)
	aarch64-linux-gnu-gcc $(ENGINE_CFLAGS) -Werror -Itest -static $< src/core/*.c -lm -o $@

.PHONY: test-arm
test-arm: $(ARM_TESTS)
	for program in $^; do qemu-aarch64 $$program || exit; done

# A file is checked again when its object is remade, and so when one of its headers changes.
BACKEND_LINT = $(patsubst %,build/lint/%.ok,$(filter-out $(CPU_SOURCES),$(OBJS:.o=.c)))
ENGINE_LINT = $(patsubst %,build/lint/%.ok,$(CPU_SOURCES) src/engine/main.c)
CUDA_LINT = $(CUDA_SOURCES:%=build/lint/%.ok)
TEST_LINT = $(patsubst %,build/lint/%.ok, \
	$(wildcard test/unit/*.c $(if $(NVCC),test/gpu/*.c test/bench/*.c test/mock/*.c)))
TIDY = clang-tidy --quiet $< -- -fno-caret-diagnostics
PASSED = @mkdir -p $(@D) && touch $@

lint-compiled: $(BACKEND_LINT) $(ENGINE_LINT) $(CUDA_LINT) $(TEST_LINT)
build/lint/%.ok: private DEPEND =

$(BACKEND_LINT): build/lint/%.c.ok: %.c %.o .clang-tidy
	$(CC) $(CFLAGS) $(CPPFLAGS) -Werror -S $< -o /dev/null
	$(TIDY) $(CPPFLAGS)
	$(PASSED)

$(ENGINE_LINT): build/lint/%.c.ok: %.c build/%.c.o .clang-tidy
	$(CC) $(ENGINE_CFLAGS) $(WITH_CUDA) -Werror -S $< -o /dev/null
	$(TIDY) $(ENGINE_CPPFLAGS) $(WITH_CUDA)
	$(PASSED)

# clang-tidy cannot read a CUDA toolkit that is newer than itself, so nvcc's warnings stand in.
$(CUDA_LINT): build/lint/%.cu.ok: %.cu build/%.cu.o
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -arch=compute_$(firstword $(CUDA_ARCHS)) -Werror all-warnings \
		-Xcompiler -Werror -c $< -o $@

$(TEST_LINT): build/lint/%.c.ok: %.c build/%.c.o .clang-tidy
	$(TIDY) $(ENGINE_CPPFLAGS) $(WITH_CUDA) -Itest
	$(PASSED)
