"""Samples of several files: an image with its mask, boxes, caption or row in a table."""
