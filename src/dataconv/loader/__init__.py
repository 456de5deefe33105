"""The Loader: shuffled batches at the speed of sequential reads."""
