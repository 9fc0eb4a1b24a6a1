"""A proxy between a sandbox and a model server. It holds the API key, meters spending and can end the run."""
