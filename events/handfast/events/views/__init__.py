"""A run as people and monitors are told of it. Nothing here changes its state."""
