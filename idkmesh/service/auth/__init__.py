"""Tokens, browser sessions, and what each caller over HTTP may do."""
