"""`handfast demo`: two small real apps, and four runs between them."""
