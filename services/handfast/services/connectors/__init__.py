"""Connections to systems of record, which reads and actions share."""
