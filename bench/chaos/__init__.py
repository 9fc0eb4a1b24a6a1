"""Kills and freezes processes and fills the disk under running delegations, and counts the harm."""
