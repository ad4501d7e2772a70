"""Writing, qualifying, certifying and drawing bundles and parents."""
