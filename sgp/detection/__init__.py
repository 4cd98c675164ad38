"""Boxes from an image alone: detectors, and matching their boxes with the truth."""
