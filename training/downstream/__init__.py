"""Datasets and classifiers that consume the vectors in an output directory."""
