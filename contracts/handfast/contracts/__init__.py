"""Documents and rules. Everything here takes time, keys and bytes as arguments, and does no I/O."""
