"""The GitHub-only profile: short jobs on empty machines, which hand the ledger on through a git ref."""
