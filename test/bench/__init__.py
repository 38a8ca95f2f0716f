"""The demo, the benchmarks and the soak test. docs/benchmarks.md gives their methods."""
