.DEFAULT_GOAL = all

# Codes must have the same bits wherever they are made, so nothing may be fused.
MATH_FLAGS = -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd
DEPEND = -MMD -MP

# $(call stamp,NAME,TEXT) is a file that changes when TEXT does: depend on it to be rebuilt then.
stamp = $(shell mkdir -p build && { echo '$2' | cmp -s - build/$1.stamp \
	|| echo '$2' > build/$1.stamp; })build/$1.stamp

# A stamp is gone if this same make has just cleaned.
build/%.stamp: ;
