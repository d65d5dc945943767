"""Scoring against gold treebanks and confidence calibration."""
