"""Input representations of words: characters, static vectors and pretrained transformers."""
