"""Temporal activities: one thin module for each step. Every activity is safe to repeat."""
