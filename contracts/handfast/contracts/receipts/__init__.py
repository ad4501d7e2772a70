"""What is signed when a run ends."""
