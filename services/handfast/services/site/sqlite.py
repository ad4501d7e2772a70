"""What a SQLite file of our own raises when it cannot be used."""

import sqlite3

# The second comes in place of SQLite's message, when that quotes bytes of a damaged schema.
UNUSABLE = (sqlite3.Error, UnicodeDecodeError)
