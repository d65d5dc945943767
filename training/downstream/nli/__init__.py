"""Natural language inference (NLI) classifiers over the frozen vectors in output directories."""
