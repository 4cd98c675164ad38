"""A mask for each box."""
