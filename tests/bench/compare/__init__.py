"""Handfast, Temporal and DBOS on one job. docs/performance.md has the method."""
