"""Pretrained static embeddings and transformer encoders during training."""
