"""OpenAdapt Flow's bundles as children: their format, their effects, and the two ways to run them."""
