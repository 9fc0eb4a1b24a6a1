"""Measures the verifier's verdicts on real commits and on wrong fixes. Run `python -m bench.verdicts --help`."""
