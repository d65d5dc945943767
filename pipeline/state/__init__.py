"""The state that a run stores in its output directory: commits, statistics and the summary."""
