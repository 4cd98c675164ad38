"""From what a reader returns to a store."""
