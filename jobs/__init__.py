"""The commands. Each one wraps a function of the Python API."""
