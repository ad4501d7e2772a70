"""Packaged Python as a step: its manifest, its admission and its files."""
