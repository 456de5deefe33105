"""PyTorch Datasets over converted data."""
