"""What differs from one make of database to the next."""
