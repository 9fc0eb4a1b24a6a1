"""The format of a ledger that is stored on a git ref: its key and its records."""
