"""Benchmarks. Run each as a module from the repository's root; docs/benchmarks.md explains them."""
