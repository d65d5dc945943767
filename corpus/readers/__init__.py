"""A reader for each input format."""
