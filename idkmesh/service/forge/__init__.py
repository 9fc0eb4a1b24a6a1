"""Issues as tasks, on any forge. `intake_once` and `observe_once` each make one pass over a repository."""
