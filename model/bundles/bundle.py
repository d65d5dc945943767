"""A trained model in memory. `bundles.storage` saves and loads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from combo_beam.corpus.arrays import Array
from combo_beam.model.backends.traced_graph import TracedGraph
from combo_beam.model.bundles.hub import HubReference
from combo_beam.model.confidence import Calibration
from combo_beam.model.config import NetworkConfig
from combo_beam.model.embeddings.static import StaticVectors
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.signature import ModelSignature
from combo_beam.model.vocabulary import Vocabulary


@dataclass(frozen=True)
class Bundle:
    """The configuration, vocabulary, weights and metadata of a trained model."""

    config: NetworkConfig
    signature: ModelSignature
    vocabulary: Vocabulary
    pretrained: StaticVectors | TransformerSpec | None
    weights: Mapping[str, Array] = field(default_factory=dict)
    traced_graphs: Mapping[str, TracedGraph] = field(default_factory=dict)
    transformer_weights: Mapping[str, Array] = field(default_factory=dict)
    """The adapter weights, and all other weights too if the transformer has no `source`."""
    calibration: Calibration = field(default_factory=Calibration)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """The recipe, scores, license and credits. None of it affects predictions."""
    fingerprint: str = "unsaved"
    language_vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)
    """A multilingual model's vocabularies by language. `vocabulary` then has the union of their classes."""

    @property
    def is_multilingual(self) -> bool:
        return bool(self.language_vocabularies)

    @property
    def form_vector_size(self) -> int:
        """The size of the vector that the stage `words` computes for a form."""
        static_size = self.config.static_size if isinstance(self.pretrained, StaticVectors) else 0
        return self.config.spelling_size + static_size

    @property
    def form_feature_slice(self) -> slice:
        """The slice of a form vector that the encoder reads. The segmenter reads the whole vector."""
        return slice(
            0 if "char" in self.signature.features else self.config.spelling_size, self.form_vector_size
        )


def get_segmenter_tokenizer(
    config: NetworkConfig, pretrained: StaticVectors | TransformerSpec | None
) -> Tokenizer | None:
    """Returns the tokenizer of `pretrained` if `config` gives the segmenter subword boundaries, or None."""
    return pretrained.tokenizer if pretrained and config.segmenter_pieces else None


class BundleFiles(NamedTuple):
    """A bundle's verified files, and the properties that need no parsing of its vocabulary and weights."""

    display_name: str
    """The name of the model in error messages."""
    format_version: int
    metadata: dict[str, Any]
    contents: dict[str, bytes]
    fingerprint: str
    signature: ModelSignature
    is_multilingual: bool
    hub_reference: HubReference | None
