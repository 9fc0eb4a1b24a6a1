"""The background service of a single machine: Temporal's dev server, one worker and their supervisor."""
