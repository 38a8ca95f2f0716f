# sudo's PATH seldom has nvcc, so `sudo make install` falls back on the one that `make` used.
ifeq ($(origin NVCC),undefined)
NVCC := $(or $(shell command -v nvcc),$(firstword $(wildcard \
	$(shell cat build/nvcc.stamp 2>/dev/null) /usr/local/cuda/bin/nvcc)))
endif

KNOWN_ARCHS := $(if $(NVCC),$(patsubst sm_%,%,$(shell $(NVCC) --list-gpu-code)))
