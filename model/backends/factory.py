"""Creates a bundle's backend and transformer encoder, and imports torch only if they need it."""

from combo_beam.model.backends.base import Backend, EncodeFunction
from combo_beam.model.backends.devices import resolve_torch_device
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.embeddings.transformer_weights import TransformerWeights, is_standard_bert


def make_backend(bundle: Bundle, device: str, use_memory_pool: bool = True) -> Backend:
    """Creates the backend that runs a bundle's network.

    Args:
        bundle: The model.
        device: A result of `resolve_device`.
        use_memory_pool: Whether the int8 backend may retain each stage's buffers for the next call.

    Returns:
        An `Int8Backend` for "cpu", and a `TorchBackend` for any other device.

    Raises:
        UsageError: `device` is unknown or unavailable.
    """
    if device == "cpu":
        from combo_beam.model.backends.int8.backend import Int8Backend

        return Int8Backend(bundle, use_memory_pool=use_memory_pool)
    from combo_beam.model.backends.torch_backend import TorchBackend

    return TorchBackend(bundle, resolve_torch_device(device))


def make_encode_function(bundle: Bundle, device: str) -> EncodeFunction | None:
    """Loads a bundle's transformer: in int8 for a standard BERT on "cpu", and otherwise in torch.

    Args:
        bundle: The model.
        device: A result of `resolve_device`. On CUDA the transformer runs in float16.

    Returns:
        The transformer's `encode` method, or None if the bundle has no transformer.

    Raises:
        UsageError: The pretrained weights cannot be downloaded or loaded.
    """
    if not isinstance(bundle.pretrained, TransformerSpec):
        return None
    spec = bundle.pretrained
    if device == "cpu" and is_standard_bert(spec):
        from combo_beam.model.backends.int8.bert import Int8Bert

        return Int8Bert(spec, TransformerWeights(spec, bundle.transformer_weights)).encode
    from combo_beam.model.network.transformer import load_transformer_encoder

    encoder = load_transformer_encoder(spec, bundle.transformer_weights)
    return (encoder.to(device).half() if device.startswith("cuda") else encoder).encode
