"""Lemmatization by dictionary, edit scripts and affix statistics, or by a character CNN."""
