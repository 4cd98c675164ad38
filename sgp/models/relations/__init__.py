"""The relation models and the refiners, one in each file."""
