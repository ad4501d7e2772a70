"""The verifier: reads the record before and after each save. Only its word makes a step VERIFIED."""
