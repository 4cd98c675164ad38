"""Scene graphs for a user's images and videos."""
