"""Each figure in docs/reference/benchmarks.md comes from one of these."""
