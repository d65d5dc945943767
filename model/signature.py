"""A model's input features and targets, and the options that select a subset of its outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from combo_beam.corpus.errors import UsageError, check_choice
from combo_beam.corpus.sentence_batch import VECTOR_NAMES

FEATURES = ("char", "word", "lemma", "upos", "xpos", "feats")
TARGETS = ("upos", "xpos", "feats", "lemma", "head", "deprel", "deps")
DEFAULT_FEATURES = ("char", "word")

NameList = str | Sequence[str] | None
"""A comma-separated string or a sequence of names. None selects the default."""

TARGET_DEPENDENCIES = {
    "deprel": ("head", "the label is predicted from the selected head"),
    "deps": ("deprel", "the enhanced graph is decoded from the labeled tree"),
}
"""For each target that depends on another: the required target, and the reason for error messages."""


@dataclass(frozen=True)
class ModelSignature:
    """The input features and the predicted columns of a model."""

    features: tuple[str, ...]
    targets: tuple[str, ...]

    @property
    def input_columns(self) -> tuple[str, ...]:
        """The columns besides FORM that the input must have."""
        return tuple(feature for feature in self.features if feature in TARGETS)

    @property
    def accepts_raw_text(self) -> bool:
        return not self.input_columns

    def check_accepts_raw_text(self) -> None:
        """Raises `UsageError` if the model needs columns that raw text and plain tokens do not have."""
        if not self.accepts_raw_text:
            columns = ", ".join(self.input_columns).upper()
            raise UsageError(
                f"this model reads {columns}, so the input must be CoNLL-U or CoNLL-X with these columns"
            )


@dataclass(frozen=True)
class AnnotationOptions:
    """The validated columns, vectors and language settings of a run. `AnnotationKeywords` documents them."""

    targets: tuple[str, ...]
    vectors: tuple[str, ...]
    misc_confidence: bool = False
    lang: str | None = None
    lang_key: str | None = None
    exact_vectors: bool = False


class AnnotationKeywords(TypedDict, total=False):
    """The keyword arguments of `load`, `Annotate` and `ComboModelHandler`, before validation."""

    targets: NameList
    """The columns to predict. The default is all of the model's targets."""
    vectors: NameList
    """Any of "upos", "deprel" and "word", or "none". The default is the first two, if they are targets."""
    misc_confidence: bool
    """Whether to write each word's confidence into MISC."""
    lang: str | None
    """The language code of all input. By default a multilingual model detects it."""
    lang_key: str | None
    """The field or CoNLL-U comment that contains each record's language code."""
    exact_vectors: bool
    """Whether to keep UPOS and DEPREL vectors in float32, without quantizing them to int8."""


def make_signature(features: str | Sequence[str], targets: str | Sequence[str]) -> ModelSignature:
    """Validates the features and targets of a model.

    Args:
        features: Names from `FEATURES`, as a sequence or a comma-separated string.
        targets: Names from `TARGETS`, in the same form.

    Returns:
        The signature, with the names in canonical order.

    Raises:
        UsageError: A name is unknown or in both lists, or a target lacks one that it depends on.
    """
    signature = ModelSignature(
        features=_parse_choices("--features", features, FEATURES), targets=_parse_targets(targets)
    )
    if overlap := [column for column in signature.input_columns if column in signature.targets]:
        raise UsageError(f"{overlap[0]} cannot be both a feature and a target: the model would only copy it")
    return signature


def make_annotation_options(
    signature: ModelSignature,
    targets: NameList = None,
    vectors: NameList = None,
    misc_confidence: bool = False,
) -> AnnotationOptions:
    """Validates the requested outputs against a model's signature.

    Args:
        signature: The model's features and targets.
        targets: The columns to predict. The default is `signature.targets`.
        vectors: The vectors to export. The default is "upos" and "deprel", if they are in `targets`.
        misc_confidence: Whether to write each word's confidence into MISC.

    Returns:
        The options, with default language and quantization settings.

    Raises:
        UsageError: A name is unknown, or an output needs a target or a feature that is missing.
    """
    targets = signature.targets if targets is None else _parse_targets(targets)
    if missing := [target for target in targets if target not in signature.targets]:
        raise UsageError(
            f"this model does not predict {missing[0]}; it predicts {', '.join(signature.targets)}"
        )
    if misc_confidence and "head" not in targets:
        raise UsageError(f"--misc-confidence needs head in --targets, got {', '.join(targets)}")
    if vectors is None:
        vector_names = tuple(name for name in VECTOR_NAMES if name in targets)
    elif parse_name_list(vectors) in ((), ("none",)):
        vector_names = ()
    else:
        vector_names = _parse_choices("--vectors", vectors, VECTOR_NAMES, "none")
    if "word" in vector_names and "word" not in signature.features:
        raise UsageError(
            "--vectors includes word, but this model has no word vectors; "
            f"its features are {', '.join(signature.features)}"
        )
    if missing := [name for name in vector_names if name != "word" and name not in targets]:
        raise UsageError(f"--vectors {missing[0]} needs {missing[0]} in --targets, got {', '.join(targets)}")
    return AnnotationOptions(targets=targets, vectors=vector_names, misc_confidence=misc_confidence)


def parse_name_list(value: str | Iterable[str]) -> tuple[str, ...]:
    """Returns the stripped, non-empty names in `value`, an iterable or a comma-separated string."""
    names = value.split(",") if isinstance(value, str) else value
    return tuple(name.strip() for name in names if name.strip())


def _parse_choices(
    option: str, value: str | Sequence[str], choices: Sequence[str], *extra_choices: str
) -> tuple[str, ...]:
    """Returns the names in `value` in the order of `choices`. `extra_choices` only appear in the error."""
    names = [name.lower() for name in parse_name_list(value)]
    check_choice(option, names or [""], choices, *extra_choices)
    return tuple(name for name in choices if name in names)


def _parse_targets(value: str | Sequence[str]) -> tuple[str, ...]:
    targets = _parse_choices("--targets", value, TARGETS)
    for target, (required_target, reason) in TARGET_DEPENDENCIES.items():
        if target in targets and required_target not in targets:
            raise UsageError(f"target {target} needs target {required_target}: {reason}")
    return targets
