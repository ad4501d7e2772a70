"""Values and records, held exactly, and how each compares with another."""
