"""Creates a bundle that includes its transformer's weights, so that it needs no download."""

from dataclasses import replace

from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.embeddings.transformer_weights import TransformerWeights, is_standard_bert


def make_self_contained(bundle: Bundle) -> Bundle:
    """Copies the pretrained transformer weights into a bundle.

    The copy is exact and adapters are not merged, so predictions do not change.

    Args:
        bundle: The bundle to export.

    Returns:
        A self-contained bundle, or `bundle` itself if it references no external weights.

    Raises:
        UsageError: The weights are not cached and cannot be downloaded.
    """
    transformer = bundle.pretrained
    if not isinstance(transformer, TransformerSpec) or not transformer.source:
        return bundle
    if is_standard_bert(transformer):
        weights = TransformerWeights(transformer, {}).read_pretrained_weights()
    else:
        from combo_beam.model.network.transformer import load_transformer_encoder

        weights = {
            name: values.numpy()
            for name, values in load_transformer_encoder(transformer, {}).model.state_dict().items()
        }
    return replace(
        bundle,
        pretrained=transformer.remove_source(),
        transformer_weights={**weights, **bundle.transformer_weights},
        metadata={**bundle.metadata, "exported_from": bundle.fingerprint},
    )
