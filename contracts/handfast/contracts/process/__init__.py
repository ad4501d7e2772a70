"""Parents in each of their schemas, and the plan that they all become."""
