"""Speed benchmarks. Each figure is measured in the same run as its baseline."""
