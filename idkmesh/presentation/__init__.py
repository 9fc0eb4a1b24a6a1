"""Pure functions that put a delegation into words for the terminal, the pages and forges."""
