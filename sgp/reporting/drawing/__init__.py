"""Drawings of scene graphs, made without a display: boxes, their tags, and arrows from tag to tag, on the image."""

from sgp.reporting.drawing.figure import data_uri, draw

__all__ = ["data_uri", "draw"]
