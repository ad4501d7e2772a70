"""The processes that submit runs. The rivals' run in a venv of their own, which has no Handfast."""
