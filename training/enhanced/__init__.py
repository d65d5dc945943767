"""Label templates and gold labels for the enhanced dependency decoders."""
