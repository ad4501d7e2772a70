"""Moving finished history from NATS into files."""
