"""A trained run at work: prediction, search and export."""
