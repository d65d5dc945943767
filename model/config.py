"""The network's hyperparameters and the constants that its layers share."""

from dataclasses import dataclass
from typing import ClassVar, Literal

UPOS_VECTOR_SIZE = 64
DEPREL_VECTOR_SIZE = 128
MASKED_LOGIT = -1e4
IGNORE_INDEX = -100
"""The training label of a word that has no gold class."""


@dataclass(frozen=True)
class NetworkConfig:
    """The `network` table of a recipe. Construction raises `ValueError` for inconsistent values."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    character_size: int = 32
    character_filters: tuple[int, ...] = (96, 96, 96)
    """The filter count of each convolution. Their dilations are 1, 2, 4 and so on."""
    character_pooling: Literal["all", "last"] = "all"
    """Whether to pool all convolutions and project them with a dense layer, or to pool only the last."""
    spelling_size: int = 112
    static_size: int = 142
    """The size to which a pretrained vector, static or contextual, is projected."""
    tag_size: int = 32
    lstm_size: int = 158
    lstm_layers: int = 3
    tagger_size: int = 96
    lemmatiser: Literal["scripts", "characters"] = "scripts"
    lemma_character_size: int = 256
    lemma_context_size: int = 32
    lemma_filters: tuple[int, ...] = (256, 256, 256)
    arc_scorer: Literal["biaffine", "dot"] = "biaffine"
    arc_size: int = 144
    labeller: Literal["best_head", "weighted_heads"] = "best_head"
    label_size: int = 112
    grapher: Literal["routes", "sequence"] = "routes"
    """Whether enhanced arcs are selected among tree paths, or decoded as a sequence of head tags."""
    graph_size: int = 64
    beam_width: int = 4
    max_distance: int = 24
    segmenter_size: int = 80
    segmenter_layers: int = 4
    segmenter_pieces: bool = False
    """Whether subword boundaries are an input of the segmenter, which helps in scripts without spaces."""

    word_dropout: float = 0.2
    input_dropout: float = 0.2
    lstm_dropout: float = 0.22
    recurrent_dropout: float = 0.12
    head_dropout: float = 0.17
    segmenter_dropout: float = 0.15
    variational: bool = False
    """Whether input and recurrent dropout use the same mask at every position of a sentence."""

    def __post_init__(self) -> None:
        if self.beam_width < 1:
            raise ValueError(f"beam_width must be at least 1, got {self.beam_width}")
        if self.character_pooling == "last" and self.character_filters[-1:] != (self.spelling_size,):
            raise ValueError(
                'with character_pooling "last", spelling_size must equal the last of character_filters, '
                f"got spelling_size={self.spelling_size} and character_filters={self.character_filters}"
            )

    def get_feature_size(self, feature: str) -> int:
        """Returns the size of the encoder's input vector for `feature`, one of `signature.FEATURES`."""
        sizes = {"char": self.spelling_size, "lemma": self.spelling_size, "word": self.static_size}
        return sizes.get(feature, self.tag_size)
