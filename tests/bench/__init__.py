"""Measurements. pytest collects nothing here."""
