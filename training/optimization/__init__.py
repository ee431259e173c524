"""The training loop, losses and the optimizer."""
