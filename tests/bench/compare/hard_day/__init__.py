"""A hard day: the work orders of docs/examples, on real apps whose gateways give trouble."""
