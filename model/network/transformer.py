"""Runs a Hugging Face encoder over sentences of words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.errors import as_usage_error
from combo_beam.model.batching import build_padded_indices, iter_batches_by_length
from combo_beam.model.bundles.hub import download_weights
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.embeddings.transformer_weights import LORA_A, LORA_B, compute_lora_delta
from combo_beam.model.network.lora import apply_lora_adapter, get_weight_matrix

_UNSAFE_CONFIG_KEY = re.compile("^_|implementation|auto_map|quantization")


class TransformerEncoder(nn.Module):
    """Computes word vectors with a Hugging Face model.

    Args:
        transformer: The tokenizer, configuration and window size.
        model: The Hugging Face encoder.
    """

    def __init__(self, transformer: TransformerSpec, model: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer
        self.model = model

    def forward(self, sentences: Sequence[Sequence[str]], max_batch_tokens: int) -> Tensor:
        """Computes each word's vector as the mean of its subword tokens' states in the last layer.

        Args:
            sentences: The word forms of each sentence.
            max_batch_tokens: The maximum number of subword tokens in a batch, padding included.

        Returns:
            float32 `[word_count, hidden_size]`.
        """
        token_ids, word_ids, offsets = self.transformer.build_windows(sentences)
        to_tensor = partial(torch.as_tensor, device=next(self.model.parameters()).device)
        word_count = sum(map(len, sentences))
        # The extra row receives padding and the tokens that belong to no word.
        sums = to_tensor(np.zeros((word_count + 1, self.transformer.size), np.float32))
        for batch in iter_batches_by_length(np.diff(offsets), max_batch_tokens):
            indices, mask, _ = build_padded_indices(offsets, batch)
            output = self.model(
                input_ids=to_tensor(token_ids[indices]), attention_mask=to_tensor(mask).long()
            )
            states = output.last_hidden_state.flatten(0, 1).float()
            sums = sums.index_add(0, to_tensor(np.where(mask, word_ids[indices], word_count).ravel()), states)
        return sums[:word_count] / to_tensor(np.bincount(word_ids)[:word_count, None])

    @torch.inference_mode()
    def encode(self, sentences: Sequence[Sequence[str]], max_batch_tokens: int) -> Array:
        """Runs `forward` without gradients, and returns the vectors as a numpy array."""
        return self(sentences, max_batch_tokens).cpu().numpy()

    def add_lora_adapters(self, rank: int) -> None:
        """Adds a trainable LoRA adapter of `rank` to each linear layer. Its initial update is zero."""
        for layer in self.model.modules():
            # GPT-2 and related models store transposed matrices in `Conv1D` layers.
            if isinstance(layer, nn.Linear | transformers.Conv1D):
                output_size, input_size = get_weight_matrix(layer).shape
                layer.adapter_down = nn.Parameter(torch.randn(rank, input_size) / input_size**0.5)
                layer.adapter_up = nn.Parameter(torch.zeros(output_size, rank))
                layer.register_forward_hook(apply_lora_adapter)


def load_transformer_encoder(spec: TransformerSpec, weights: Mapping[str, Array]) -> TransformerEncoder:
    """Loads a transformer in float32 on the CPU.

    Args:
        spec: The transformer's tokenizer, configuration and source.
        weights: The weights that replace the pretrained ones, which must be complete if `spec.source` is
            None. LoRA adapters among them are merged into their layers.

    Returns:
        The encoder, frozen and in evaluation mode.

    Raises:
        UsageError: The pretrained weights cannot be downloaded or loaded.
    """
    # A bundle is data: its configuration must not make the library fetch or run code.
    safe_config = {key: value for key, value in spec.config.items() if not _UNSAFE_CONFIG_KEY.search(key)}
    config = transformers.AutoConfig.for_model(**safe_config)
    if spec.source:
        model = _load_pretrained_model(spec, config)
    else:
        model = _extract_encoder(transformers.AutoModel.from_config(config, dtype=torch.float32))
    state_dict = model.state_dict()
    for name, values in weights.items():
        if not name.endswith((LORA_A, LORA_B)):
            state_dict[name].copy_(torch.tensor(values))
    for layer_name in [name.removesuffix(LORA_A) for name in weights if name.endswith(LORA_A)]:
        get_weight_matrix(model.get_submodule(layer_name)).detach().add_(
            torch.from_numpy(compute_lora_delta(weights, layer_name))
        )
    return TransformerEncoder(spec, model.requires_grad_(False)).eval()


def _load_pretrained_model(spec: TransformerSpec, config: Any) -> nn.Module:
    weights_path = download_weights(spec)
    with as_usage_error(f"cannot load encoder {spec.source}"), _suppress_transformers_logging():
        return _extract_encoder(
            transformers.AutoModel.from_pretrained(
                weights_path.parent if weights_path else spec.source,
                revision=spec.revision,
                config=config,
                dtype=torch.float32,
            )
        )


def _extract_encoder(model: Any) -> nn.Module:
    """Returns `model` without its pooler or decoder."""
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model.get_encoder() if model.config.is_encoder_decoder else model


@contextmanager
def _suppress_transformers_logging() -> Iterator[None]:
    """Hides progress bars, and the warnings about heads and upper layers that are deliberately not loaded."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    was_progress_bar_enabled = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if was_progress_bar_enabled:
            logging.enable_progress_bar()
