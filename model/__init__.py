"""The segmenter, the COMBO network, its decoders and the bundles that store them."""
