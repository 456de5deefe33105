"""Why a training loop is slow."""
