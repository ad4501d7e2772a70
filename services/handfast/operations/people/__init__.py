"""What a person is shown about a step, and their signed decisions."""
