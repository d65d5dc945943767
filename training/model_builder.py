"""Builds the untrained bundle and the training dataset from a validated run configuration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.records import PretokenizedSentence
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.bundles.bundle import Bundle, get_segmenter_tokenizer
from combo_beam.model.embeddings.static import StaticVectors
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.multilingual.language_id import UNKNOWN_LANGUAGE
from combo_beam.model.signature import ModelSignature
from combo_beam.model.vocabulary import Vocabulary
from combo_beam.training.data.dataset import TrainingDataset
from combo_beam.training.data.featurizer import TrainingSource
from combo_beam.training.data.segmentation_labels import SegmentedText
from combo_beam.training.data.treebanks import Treebank
from combo_beam.training.data.vocabulary import build_vocabulary
from combo_beam.training.data.vocabulary_merging import (
    build_fallback_vocabulary,
    build_multilingual_vocabulary,
    merge_vocabularies,
)
from combo_beam.training.distillation import DistillationData, LexiconBuilder
from combo_beam.training.encoders.static import build_static_vectors
from combo_beam.training.recipe import Recipe
from combo_beam.training.run_config import TrainingRunConfig


def build_provenance_metadata(
    recipe: Recipe,
    treebanks: Sequence[Treebank],
    base: Bundle | None,
    distillation_data: DistillationData | None,
) -> dict[str, Any]:
    """Returns the bundle metadata that records languages, license, credits, recipe and parent models.

    Args:
        recipe: The recipe of the run.
        treebanks: The training treebanks. Their languages, if set, override the recipe's.
        base: The model being fine-tuned, or None.
        distillation_data: The teacher's output, or None.
    """
    credits = [
        *(base.metadata.get("credits", []) if base else []),
        *recipe.credits,
        *(distillation_data.credits if distillation_data else []),
    ]
    excluded_keys = {"languages", "licence", "credits"}
    if base:
        excluded_keys |= {"network", "vectors"}
    metadata: dict[str, Any] = {
        "languages": sorted({treebank.language for treebank in treebanks if treebank.language})
        or recipe.languages,
        "licence": recipe.licence,
        "credits": list(dict.fromkeys(credits)),
        "recipe": recipe.model_dump(exclude=excluded_keys),
    }
    if base:
        metadata["fine_tuned_from"] = base.fingerprint
    if distillation_data:
        metadata["taught_by"] = distillation_data.teacher_fingerprint
    return metadata


def build_model_vocabularies(
    recipe: Recipe,
    treebanks: Sequence[Treebank],
    treebank_vocabularies: Sequence[Vocabulary],
    base: Bundle | None,
) -> tuple[Vocabulary, dict[str, Vocabulary]]:
    """Combines the treebanks' vocabularies into the model's.

    Args:
        recipe: Determines whether the model is multilingual.
        treebanks: The training treebanks.
        treebank_vocabularies: One vocabulary for each treebank.
        base: The model being fine-tuned, whose symbols a monolingual model keeps, or None.

    Returns:
        The network's vocabulary, and the vocabularies by language code (empty for a monolingual model).
    """
    if not recipe.multilingual:
        vocabulary = treebank_vocabularies[0]
        return (merge_vocabularies(base.vocabulary, vocabulary) if base else vocabulary), {}
    language_vocabularies = {UNKNOWN_LANGUAGE: build_fallback_vocabulary(treebank_vocabularies)}
    # The ascending order makes each language follow the conventions of its largest treebank.
    for treebank, vocabulary in sorted(
        zip(treebanks, treebank_vocabularies, strict=True), key=lambda pair: len(pair[0].sentences.words)
    ):
        language_vocabularies[str(treebank.language)] = replace(vocabulary, characters="")
    return build_multilingual_vocabulary(treebank_vocabularies), language_vocabularies


def load_pretrained_embeddings(
    recipe: Recipe, signature: ModelSignature, treebanks: Sequence[Treebank]
) -> StaticVectors | TransformerSpec | None:
    """Loads the source of the `word` feature.

    Args:
        recipe: Its `vectors` section selects the source.
        signature: The model's features and targets.
        treebanks: The treebanks whose word forms static vectors should cover.

    Returns:
        Static vectors, a transformer specification, or None if `word` is not a feature.

    Raises:
        UsageError: `word` is a feature, and the recipe names neither an encoder nor a vector file.
    """
    if "word" not in signature.features:
        return None
    vectors = recipe.vectors
    if not (vectors.file or vectors.encoder):
        raise UsageError(
            "feature 'word' requires vectors.encoder or vectors.file, but the recipe sets neither"
        )
    if vectors.file or vectors.use in ("table", "tuned_table"):
        forms = {
            form for treebank in treebanks for form in treebank.sentences.words["form"].unique().to_pylist()
        }
        return build_static_vectors(vectors, forms)
    from combo_beam.training.encoders.transformer import build_transformer_spec

    return build_transformer_spec(vectors)


def build_bundle_and_dataset(
    run_config: TrainingRunConfig, distillation_data: DistillationData | None
) -> tuple[Bundle, TrainingDataset]:
    """Returns the untrained bundle and the dataset for `run_config`.

    Symbols and dictionaries come only from the treebanks. `distillation_data`, if not None, adds training
    sentences and a lemma lexicon.

    Raises:
        UsageError: The pretrained vectors or the segmenter's training text are unavailable.
    """
    recipe = run_config.recipe
    signature = run_config.signature
    treebanks = run_config.treebanks
    base = run_config.base
    network_config = base.config if base else recipe.network
    pretrained = base.pretrained if base else load_pretrained_embeddings(recipe, signature, treebanks)
    tokenizer = get_segmenter_tokenizer(network_config, pretrained)

    def build_segmented_text(sentences: Sequence[PretokenizedSentence]) -> SegmentedText | None:
        return SegmentedText(sentences, tokenizer) if signature.accepts_raw_text else None

    treebank_chunks = [(treebank.sentences, build_segmented_text(treebank.train)) for treebank in treebanks]
    treebank_vocabularies = [
        replace(build_vocabulary(sentences, text, signature, network_config), typology=typology)
        for (sentences, text), typology in zip(treebank_chunks, run_config.typologies, strict=True)
    ]
    vocabulary, language_vocabularies = build_model_vocabularies(
        recipe, treebanks, treebank_vocabularies, base
    )
    bundle = Bundle(
        config=network_config,
        signature=signature,
        vocabulary=vocabulary,
        pretrained=pretrained,
        transformer_weights=base.transformer_weights if base else {},
        metadata=build_provenance_metadata(recipe, treebanks, base, distillation_data),
        language_vocabularies=language_vocabularies,
    )
    sources = [
        TrainingSource(treebank_vocabulary if language_vocabularies else vocabulary, [chunk])
        for treebank_vocabulary, chunk in zip(treebank_vocabularies, treebank_chunks, strict=True)
    ]
    lexicon_builder = LexiconBuilder()
    if distillation_data:
        sentence_chunks = distillation_data.iter_deduplicated_chunks(treebanks[0].dev)
        teacher_chunks = (
            (SentenceBatch.from_pretokenized(chunk).assign_sentence_ids(), build_segmented_text(chunk))
            for chunk in lexicon_builder.iter_and_count_chunks(sentence_chunks)
        )
        sources.append(TrainingSource(vocabulary, teacher_chunks))
    dataset = TrainingDataset(sources, len(treebanks), bundle, recipe)
    # The lexicon is complete only after the dataset has consumed the teacher's chunks.
    if distillation_data and "lemma" in signature.targets:
        bundle = replace(bundle, vocabulary=replace(vocabulary, lexicon=lexicon_builder.build_lexicon()))
    return bundle, dataset
