"""Text: vectors for class names, and captions with scene graphs."""
