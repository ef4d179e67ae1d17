"""The CPU back end against PyTorch. Run `python -m benchmarks --help`."""
