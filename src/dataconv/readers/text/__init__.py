"""The text reader: one array a file."""
