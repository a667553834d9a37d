"""Measurements of speed, memory and sensitivity. docs/benchmarks.md has the method and the figures."""
