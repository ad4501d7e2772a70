"""What each page shows, for one signed-in person."""
