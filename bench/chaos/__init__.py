"""Kills and freezes processes and fills the disk while delegations run, and counts the violated guarantees."""
