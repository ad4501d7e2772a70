"""Exports, and replaying them from files and public keys alone."""
