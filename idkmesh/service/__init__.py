"""The application layer, which the command line, the HTTP API and the pages all call."""
