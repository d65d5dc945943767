"""Reads a transformer's weights from the download cache or the bundle, and merges LoRA adapters."""

import re
from collections.abc import Mapping

import numpy as np
import safetensors

from combo_beam.corpus.arrays import Array
from combo_beam.model.bundles.hub import download_weights
from combo_beam.model.embeddings.transformer_spec import TransformerSpec

LORA_A, LORA_B = ".adapter_down", ".adapter_up"
_BERT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")
_BERT_WEIGHT_NAME = re.compile(
    r"(?:\w+\.)?((?:embeddings|encoder\.layer\.(\d+))\..+)\.(weight|gamma|bias|beta)"
)


def is_standard_bert(transformer: TransformerSpec) -> bool:
    """Returns whether `transformer` has the BERT architecture and weights that NumPy can read.

    This downloads the weights if `transformer` has a `source` and they are not cached.

    Raises:
        UsageError: The download fails.
    """
    config = transformer.config
    return (
        config["model_type"] in _BERT_MODEL_TYPES
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and (
            not transformer.source
            or (config.get("dtype") != "bfloat16" and bool(download_weights(transformer)))
        )
    )


class TransformerWeights:
    """Lazy access to the weights of a standard BERT, by their names in `transformers`.

    Args:
        transformer: Identifies the pretrained weights, which are downloaded once per machine.
        bundled_weights: The bundle's LoRA adapters and weights, which override the pretrained ones.

    Raises:
        UsageError: The pretrained weights are not cached and cannot be downloaded.
    """

    def __init__(self, transformer: TransformerSpec, bundled_weights: Mapping[str, Array]) -> None:
        self._bundled_weights = bundled_weights
        self._path = download_weights(transformer)
        self._stored_names: dict[str, str] = {}
        if self._path:
            with safetensors.safe_open(self._path, "np") as file:
                matches = filter(None, map(_BERT_WEIGHT_NAME.fullmatch, file.keys()))
            self._stored_names = {
                f"{match[1]}.{'weight' if match[3] in ('weight', 'gamma') else 'bias'}": match[0]
                for match in matches
                if int(match[2] or 0) < transformer.config["num_hidden_layers"]
            }

    def __getitem__(self, name: str) -> Array:
        """Returns the tensor `name` as float32, with its layer's LoRA adapter merged in if there is one."""
        tensor = self._bundled_weights[name] if name in self._bundled_weights else self._read_tensor(name)
        tensor = tensor.astype(np.float32, copy=False)
        layer_name = name.removesuffix(".weight")
        if layer_name + LORA_A in self._bundled_weights:
            return tensor + compute_lora_delta(self._bundled_weights, layer_name)
        return tensor

    def read_pretrained_weights(self) -> dict[str, Array]:
        """Returns the downloaded weights of the layers in use, in their stored dtype and without adapters."""
        return {name: self._read_tensor(name) for name in self._stored_names}

    def _read_tensor(self, name: str) -> Array:
        # The file is reopened for each tensor, because the pages of an open mapping count as resident memory.
        with safetensors.safe_open(self._path, "np") as file:
            return file.get_tensor(self._stored_names[name])


def compute_lora_delta(adapters: Mapping[str, Array], layer_name: str) -> Array:
    """Computes the weight update `B @ A` of a LoRA adapter.

    Args:
        adapters: Contains `layer_name + LORA_A` (float `[rank, input_size]`) and `layer_name + LORA_B`
            (float `[output_size, rank]`).
        layer_name: The name of the adapted linear layer.

    Returns:
        float32 `[output_size, input_size]`.
    """
    return adapters[layer_name + LORA_B].astype(np.float32) @ adapters[layer_name + LORA_A].astype(np.float32)
