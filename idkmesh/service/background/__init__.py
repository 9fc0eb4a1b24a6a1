"""The jobs that a control worker runs beside its workflows."""
