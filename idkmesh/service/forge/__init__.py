"""GitHub issues as tasks. `intake_once` and `observe_once` each make one pass over a repository."""
