"""The admission service: lets a step start, and carries confirmed facts to it."""
