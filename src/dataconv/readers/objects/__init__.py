"""Pickles, tensors, arrays and Python objects: finding the samples in a structure."""
