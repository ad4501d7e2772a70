"""An archive's folder, and reaching the runs that are in it."""
