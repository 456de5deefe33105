"""What every other layer builds on: columns, fields, the manifest and files."""
