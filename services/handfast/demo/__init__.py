"""`handfast demo`: two small real apps, and five runs between them."""
