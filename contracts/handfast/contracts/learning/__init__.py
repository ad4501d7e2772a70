"""From what one save changed to a record check. No function here reads a system or a file."""
