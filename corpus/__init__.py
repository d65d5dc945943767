"""The columnar sentence representation, and the readers and writers of every file format."""
