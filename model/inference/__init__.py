"""Runs one loaded model on sentences and converts its outputs to CoNLL-U columns."""
