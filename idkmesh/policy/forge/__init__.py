"""What acts on GitHub mean, and what idkmesh writes there."""
