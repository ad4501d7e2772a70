"""The executor: sends each step's action, at most once."""
