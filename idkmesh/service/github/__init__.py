"""Receiving GitHub's webhooks."""
