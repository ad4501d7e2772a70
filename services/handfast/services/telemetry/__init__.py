"""A service's health, metrics, logs and traces. None holds a value."""
