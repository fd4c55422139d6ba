"""The table of op samples: one module for each family of ops."""
