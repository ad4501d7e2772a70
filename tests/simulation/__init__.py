"""A deterministic simulator: the real services, over an in-memory log, on a clock that only it moves."""
