"""One step on one system: how it is declared, and how what it did is judged."""
