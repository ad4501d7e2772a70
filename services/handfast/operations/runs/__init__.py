"""Starting runs, following them, and resuming them."""
