"""Starting, reading and deciding on delegations."""
