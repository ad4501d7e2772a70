"""What every service is built on: its view of the log, its job loop, and acting at most once."""
