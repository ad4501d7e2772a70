"""The services. Each follows the log, and does the work that the log shows to be due for its role."""
