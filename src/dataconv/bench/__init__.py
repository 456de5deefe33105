"""`dataconv bench`: what a disk, a source and a converted dataset can do."""
