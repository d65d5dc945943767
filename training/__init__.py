"""Model training: recipes, datasets, the training loop and evaluation."""
