"""The configuration of an NLI classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from combo_beam.corpus.errors import check_choice
from combo_beam.corpus.stored_json import validate_keys

CLASSIFIER_ARCHITECTURES = ("aligning", "transformer", "max", "mean")


@dataclass(frozen=True)
class ClassifierConfig:
    """The architecture, inputs and outputs of a classifier.

    Attributes:
        architecture: One of `CLASSIFIER_ARCHITECTURES`.
        vector_sizes: The size of each input vector by name, in concatenation order. "word" comes first.
        labels: The class labels, in the order of the logits.
        uses_heads: Whether the `head` column is an input.

    Raises:
        UsageError: `architecture` is unknown.
    """

    architecture: str
    vector_sizes: dict[str, int]
    labels: list[str]
    uses_heads: bool

    def __post_init__(self) -> None:
        check_choice("--classifier", [self.architecture], CLASSIFIER_ARCHITECTURES)

    def to_json(self) -> dict[str, Any]:
        """Returns the value of the key "design" in `classifier.json`."""
        return {
            "kind": self.architecture,
            "vectors": self.vector_sizes,
            "labels": self.labels,
            "reads_heads": self.uses_heads,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], source: str) -> Self:
        """Parses `stored`, a result of `to_json`.

        Raises:
            UsageError: A key is unknown or missing. The message names the file `source`.
        """
        values = validate_keys(stored, f"'design' in {source}", ("kind", "vectors", "labels", "reads_heads"))
        return cls(
            architecture=values["kind"],
            vector_sizes=values["vectors"],
            labels=values["labels"],
            uses_heads=values["reads_heads"],
        )

    @property
    def input_size(self) -> int:
        """The size of a word's concatenated vectors."""
        return sum(self.vector_sizes.values())

    @property
    def lexical_size(self) -> int:
        """The number of leading dimensions that represent the word itself: all, without a word vector."""
        return self.vector_sizes.get("word", self.input_size)

    @property
    def learning_rate(self) -> float:
        """The peak learning rate."""
        return 2.5e-3 if self.architecture == "aligning" else 1e-3

    @property
    def columns(self) -> list[str]:
        """The `EmbeddingDataset` columns that the classifier reads."""
        columns = [f"{name}_vector" for name in self.vector_sizes]
        if self.uses_heads:
            columns.append("head")
        if self.architecture == "aligning":
            columns += ["form", "lemma"]
        return columns
