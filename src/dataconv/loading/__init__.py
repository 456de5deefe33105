"""Reading a converted dataset in PyTorch: the Datasets and the Loader."""
