"""The log itself: subjects, event bodies, signatures, and what is needed of its store."""
