"""Serializes sentence batches as CoNLL-U and Parquet."""
