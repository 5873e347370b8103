"""A real model, SmolLM2-1.7B-Instruct, under faults. See docs/benchmarks.md."""
