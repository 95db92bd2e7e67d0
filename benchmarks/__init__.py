"""Speed and memory beside the rivals. Run `python -m benchmarks --help`."""
