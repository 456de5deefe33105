"""Reaching files: on a disk, in an archive or in a bucket."""
