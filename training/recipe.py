"""Loads and validates a training recipe: a shipped or user-supplied TOML file, plus per-key overrides."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from combo_beam.corpus.errors import UsageError, describe_error
from combo_beam.model.config import NetworkConfig
from combo_beam.model.signature import parse_name_list

SHIPPED_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
_MIN_BATCHES_PER_EPOCH = 30
_MIN_BATCH_WORDS = 300

LowercaseNames = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: tuple(map(str.lower, parse_name_list(names))))
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class VectorsRecipe(_Section):
    """The `[vectors]` section, which configures the pretrained word representations."""

    encoder: str = ""
    """A Hugging Face repository or a local directory."""
    revision: str | None = None
    use: Literal["table", "tuned_table", "frozen", "adapters", "tuned"] = "table"
    """Selects static vectors from the encoder's subword table, or contextual vectors from its layers."""
    layers: PositiveInt | None = None
    adapter_rank: PositiveInt = 16
    dropout: bool = True
    """Whether a trainable transformer applies its internal dropout."""
    learning_rate: PositiveFloat | None = None
    file: str = ""
    """A fastText or word2vec file, which is used instead of `encoder`."""
    words: PositiveInt = 200_000
    size: PositiveInt = 96

    @property
    def effective_learning_rate(self) -> float:
        """`learning_rate`, or the default for `use` if it is unset."""
        return self.learning_rate or {"adapters": 5e-4, "tuned_table": 0.01}.get(self.use, 3e-5)


class LossWeights(_Section):
    """The `[loss]` section: the weight of each head in the joint loss."""

    upos: NonNegativeFloat = 0.4
    xpos: NonNegativeFloat = 0.3
    feats: NonNegativeFloat = 0.2
    lemma: NonNegativeFloat = 0.3
    head: NonNegativeFloat = 1.0
    deprel: NonNegativeFloat = 1.0
    deps: NonNegativeFloat = 1.0
    sequence: NonNegativeFloat = 1.0
    boundaries: NonNegativeFloat = 2.0


class Recipe(_Section):
    """The hyperparameters of a training run. docs/training.md documents each key."""

    features: LowercaseNames | None = None
    targets: LowercaseNames | None = None
    vectors: VectorsRecipe = VectorsRecipe()
    network: NetworkConfig = NetworkConfig()
    loss: LossWeights = LossWeights()
    seed: int = Field(1, ge=0)
    epochs: PositiveInt = 64
    batch_words: PositiveInt = 2000
    optimiser: Literal["adam", "soap"] = "adam"
    learning_rate: PositiveFloat = 0.004
    fine_tuning_factor: PositiveFloat = 0.4
    schedule: Literal["linear", "plateau"] = "linear"
    patience: PositiveInt = 6
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.08
    l2: NonNegativeFloat = 0.0
    embedding_l2: NonNegativeFloat = 0.0
    averaging: float = Field(0.0, ge=0, lt=1)
    normalised: tuple[Literal["convolutions", "lstm", "heads"], ...] = ("convolutions", "lstm", "heads")
    segmenter_share: PositiveFloat = 0.5
    lemma_share: PositiveFloat = 0.2
    taught_ratio: PositiveFloat = 3.0
    """In distillation, the number of pseudo-labeled sentences per treebank sentence in an epoch."""
    multilingual: bool = False
    balance: float = Field(0.3, ge=0, le=1)
    """A treebank's fraction of an epoch is proportional to its word count raised to this power."""
    dev_words: PositiveInt | None = None
    """The number of dev words per treebank reserved for model selection. The rest join the training data."""
    typology: str = ""
    """A CSV file of WALS features, used when `network.grapher` is "sequence"."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    gradient_clip: PositiveFloat = 5.0
    evaluations: PositiveInt = 6
    languages: list[str] = []
    licence: str = ""
    credits: list[str] = []

    def choose_batch_words(self, treebank_words: int) -> int:
        """Returns the batch size in words, reduced if `treebank_words` would give too few steps per epoch."""
        return min(self.batch_words, max(treebank_words // _MIN_BATCHES_PER_EPOCH, _MIN_BATCH_WORDS))


def load_recipe(recipe: str, changes: Sequence[str] = (), **options: object) -> Recipe:
    """Loads a recipe and applies overrides to it.

    Args:
        recipe: The name of a shipped recipe, or the path of a TOML file.
        changes: Overrides as `key=value`, with a dotted key and a TOML value. A bare word is a string.
        **options: Top-level keys, which take precedence over `changes` unless they are None.

    Returns:
        The validated recipe.

    Raises:
        UsageError: The recipe is unknown or malformed, or a key or value is invalid.
    """
    try:
        values = _read_recipe_values(recipe, allow_file=True)
        overrides: dict[str, Any] = {}
        for change in changes:
            _apply_override(overrides, change)
        overrides |= {key: value for key, value in options.items() if value is not None}
        return Recipe.model_validate(_merge_values(values, overrides))
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
        raise UsageError(f"recipe {recipe}: {'; '.join(messages)}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"recipe {recipe}: {describe_error(error)}") from error


def _read_recipe_values(recipe: str, *, allow_file: bool) -> dict[str, Any]:
    """Parses `recipe` and merges it over the shipped recipe that its `extends` key names."""
    shipped_paths = {path.stem: path for path in SHIPPED_RECIPE_DIRECTORY.glob("*.toml")}
    path = shipped_paths.get(recipe, Path(recipe))
    if recipe not in shipped_paths and not (allow_file and path.is_file()):
        expected = f"a shipped recipe ({', '.join(sorted(shipped_paths))})"
        if allow_file:
            expected += " or the path of a TOML file"
        raise UsageError(f"unknown recipe {recipe!r}: expected {expected}")
    values = tomllib.loads(path.read_text("utf-8-sig"))
    parent = values.pop("extends", None)
    return _merge_values(_read_recipe_values(parent, allow_file=False), values) if parent else values


def _merge_values(defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    if overrides.get("encoder", defaults.get("encoder")) != defaults.get("encoder"):
        # The inherited revision belongs to the encoder that is being replaced.
        defaults = {**defaults, "revision": None}
    return defaults | {
        key: _merge_values(defaults.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in overrides.items()
    }


def _apply_override(values: dict[str, Any], override: str) -> None:
    key, separator, text = override.partition("=")
    if not separator:
        raise UsageError(f"--set must have the form key=value, got {override!r}")
    *sections, name = key.strip().split(".")
    for section in sections:
        values = values.setdefault(section, {})
    try:
        values[name] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        values[name] = text
