"""Ranking, matching, metrics and their intervals. Nothing here plots."""
