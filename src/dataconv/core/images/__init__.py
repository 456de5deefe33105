"""Decoding, resizing and encoding. Pixels are arrays of (height, width, 1 or 3 channels)."""
