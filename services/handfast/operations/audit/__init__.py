"""Exporting the log, replaying it, and checking receipts."""
