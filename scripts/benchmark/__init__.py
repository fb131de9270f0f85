"""Benchmarks rprof beside its peers. Run it through scripts/bench."""
