"""A page is a GET. A decision is a POST, which leads back to a page."""
