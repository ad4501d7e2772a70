"""The HTTP interface by which other systems start runs."""
