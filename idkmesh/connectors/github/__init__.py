"""The GitHub driver: only what differs from other forges. `connectors.forge` has the protocols."""
