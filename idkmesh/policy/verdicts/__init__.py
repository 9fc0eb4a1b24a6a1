"""The pure part of verification: what a change touches, how results compare, and the verdict."""
