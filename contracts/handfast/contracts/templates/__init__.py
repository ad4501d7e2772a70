"""Templates for each syntax that a value is put into. A value never becomes syntax."""
