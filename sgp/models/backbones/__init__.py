"""From pixels to feature maps and pooled features."""
