"""Word vectors for class names."""
