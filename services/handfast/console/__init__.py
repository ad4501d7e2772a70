"""The console: an inbox, a run list and a run page, served to people who sign in with their own keys."""
