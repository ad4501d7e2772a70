"""A run's state, the rules for its events, what is due next, and the fold that applies them."""
