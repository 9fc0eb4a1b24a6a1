"""Pure rules for acceptance tests: which of them count, and what a candidate is told about a failure."""
