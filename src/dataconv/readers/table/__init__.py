"""Tables: a row a sample."""
