"""Where the labels of a folder of files come from."""
