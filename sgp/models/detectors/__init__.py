"""From feature maps to boxes with label scores."""
