"""Enhanced dependency graphs: candidate arcs, the two decoders, and label subtypes."""
