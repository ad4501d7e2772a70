"""The trials that earn an admission, and what each must show."""
