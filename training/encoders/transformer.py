"""A pretrained transformer in training: frozen behind a cache, with LoRA adapters, or fully fine-tuned."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor

from combo_beam.corpus.errors import as_usage_error
from combo_beam.model.backends.factory import make_encode_function
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.network.lora import stack_lora_adapters
from combo_beam.model.network.transformer import load_transformer_encoder
from combo_beam.training.encoders.bfloat16 import enable_bfloat16_matmul, supports_bfloat16
from combo_beam.training.encoders.hub_files import fetch_encoder_file
from combo_beam.training.encoders.int8_products import enable_int8_matmul
from combo_beam.training.encoders.output_cache import EncoderOutputCache
from combo_beam.training.recipe import VectorsRecipe

_MAX_SEQUENCE_LENGTH = 512
_BATCH_TOKENS_BY_DEVICE_TYPE = {"cpu": 384, "cuda": 16_384}  # Small batches have little padding.


def build_transformer_spec(recipe: VectorsRecipe) -> TransformerSpec:
    """Loads the configuration and the tokenizer of an encoder, without its weights.

    Args:
        recipe: The encoder, its revision and the number of layers to use.

    Returns:
        The specification. For a Hub repository, its revision is pinned to a commit hash.

    Raises:
        UsageError: The encoder cannot be loaded.
    """
    with as_usage_error(f"cannot load encoder {recipe.encoder}"):
        config = transformers.AutoConfig.from_pretrained(recipe.encoder, revision=recipe.revision)
        auto_tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.encoder, revision=recipe.revision)
        tokenizer = Tokenizer.from_str(auto_tokenizer.backend_tokenizer.to_str())
    pinned_revision = fetch_encoder_file(recipe, "config.json").revision
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if recipe.layers and recipe.layers < config.num_hidden_layers:
        config.num_hidden_layers = recipe.layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: recipe.layers]
    probe = tokenizer.encode("a")
    content_indices = [index for index, is_special in enumerate(probe.special_tokens_mask) if not is_special]
    prefix_ids = probe.ids[: content_indices[0]]
    suffix_ids = probe.ids[content_indices[-1] + 1 :]
    # The position IDs of the RoBERTa family start at 2.
    position_count = getattr(config, "max_position_embeddings", _MAX_SEQUENCE_LENGTH) - 2
    max_length = min(position_count, auto_tokenizer.model_max_length, _MAX_SEQUENCE_LENGTH)
    return TransformerSpec(
        tokenizer=tokenizer,
        config=config.to_dict() | {"_name_or_path": ""},
        size=config.hidden_size,
        source=recipe.encoder,
        revision=pinned_revision,
        prefix_ids=prefix_ids,
        suffix_ids=suffix_ids,
        unknown_token_id=auto_tokenizer.unk_token_id or 0,
        window_size=max_length - len(prefix_ids) - len(suffix_ids),
    )


class ContextualEncoder:
    """Computes contextual word vectors in a training step.

    Args:
        bundle: The model to train. Its `pretrained` must be a `TransformerSpec`.
        recipe: Its `use` selects a frozen encoder, LoRA adapters or full fine-tuning.
        device: The training device.

    Attributes:
        cache: The output cache of a frozen encoder, or None if the encoder is trained.
        transformer_spec: The specification to store in the trained bundle.
    """

    def __init__(self, bundle: Bundle, recipe: VectorsRecipe, device: torch.device) -> None:
        spec = bundle.pretrained
        assert isinstance(spec, TransformerSpec)
        self._encoder = load_transformer_encoder(spec, bundle.transformer_weights)
        self._device = device
        self._batch_tokens = _BATCH_TOKENS_BY_DEVICE_TYPE[device.type]
        self._uses_dropout = recipe.dropout
        self.cache: EncoderOutputCache | None = None
        if recipe.use == "adapters":
            if supports_bfloat16(device):
                enable_bfloat16_matmul(self._encoder)
            elif device.type == "cpu":
                enable_int8_matmul(self._encoder)
            self._encoder.add_lora_adapters(recipe.adapter_rank)
        elif recipe.use == "tuned":
            self._encoder.requires_grad_()
        else:
            encode = make_encode_function(bundle, str(device))
            assert encode
            self.cache = EncoderOutputCache(encode, spec.size)
        self._encoder.to("cpu" if self.cache else device)
        # Other machines cannot fetch the weights in a local directory.
        self._saves_all_weights = recipe.use == "tuned" or not spec.source or Path(spec.source).is_dir()
        self._base_weights = bundle.transformer_weights
        self.transformer_spec = spec.remove_source() if self._saves_all_weights else spec

    def get_trainable_parameters(self) -> dict[str, torch.nn.Parameter]:
        """Returns the parameters that receive gradients, by name."""
        named_parameters = self._encoder.model.named_parameters()
        return {name: parameter for name, parameter in named_parameters if parameter.requires_grad}

    def get_bundle_weights(self) -> dict[str, Tensor]:
        """Returns the weights to store in the bundle: only the LoRA adapters if the Hub has the rest."""
        if self._saves_all_weights:
            return self._encoder.model.state_dict()
        return stack_lora_adapters(self._base_weights, self.get_trainable_parameters())

    def __call__(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """Returns a vector for each word form in `sentences`: float32 `[words, size]`."""
        if self.cache:
            with torch.autocast(self._device.type, enabled=False):
                return torch.as_tensor(self.cache.encode(sentences, self._batch_tokens), device=self._device)
        self._encoder.train(self._uses_dropout and torch.is_grad_enabled())
        return self._encoder(sentences, self._batch_tokens)
