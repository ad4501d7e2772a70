"""Sees the troubles of `events/views/troubles.py` coming, and tells of them."""
