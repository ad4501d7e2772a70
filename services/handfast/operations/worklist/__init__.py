"""Worklists: a spreadsheet, with one run for each row."""
