"""Delimited text: encodings, delimiters and numbers, for every reader of text."""
