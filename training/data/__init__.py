"""Treebank grouping, validation, vocabularies, featurization and sampling for training."""
