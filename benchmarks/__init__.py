"""Measurements of speed, memory and accuracy. docs/benchmarks.md says how to run them."""
