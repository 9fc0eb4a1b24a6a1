"""The HTTP API and the pages: a thin layer over `service`."""
