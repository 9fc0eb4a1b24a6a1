"""The driver for Gitea and Forgejo."""
