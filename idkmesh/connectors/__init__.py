"""Connectors to agents, models and forges: one small protocol for each kind, and one package for each driver."""
