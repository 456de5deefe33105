"""The converter: stage each part of a source, fix the schema, then pack the output."""
