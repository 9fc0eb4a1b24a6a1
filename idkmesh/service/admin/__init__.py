"""What an operator does: diagnose the set-up, manage connections and keys, and free disk space."""
