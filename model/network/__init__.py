"""The single definition of the network, in torch. Int8 inference on a CPU does not import it."""
