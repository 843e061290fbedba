"""The benchmarks. Run `python -m profiles --help` from the root of the repository."""
