"""Backing the log up, and putting a backup back."""
