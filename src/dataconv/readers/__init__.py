"""Readers turn a source into batches of columns."""
