"""The layout of an output directory, and reading it back."""
