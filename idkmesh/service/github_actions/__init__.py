"""Running on GitHub Actions with no server: each job starts on an empty machine and keeps the ledger in a git ref."""
