"""Optimizers, the learning rate schedule, foldable batch normalization and the training time budget."""
