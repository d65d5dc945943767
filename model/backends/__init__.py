"""Backends that run the network's stages: int8 on a CPU, or torch on any device."""
