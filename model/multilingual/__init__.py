"""Language identification, routing between models, and language-specific output layers."""
