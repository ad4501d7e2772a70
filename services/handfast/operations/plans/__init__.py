"""Reading a parent's folder into a plan."""
