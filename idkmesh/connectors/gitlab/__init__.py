"""The driver for GitLab: issues, merge requests and pipelines, through its REST API."""
