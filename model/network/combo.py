"""The complete network. Each child module with a `predict` method is a stage that a backend can run."""

from collections.abc import Callable

from torch import nn

from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.config import UPOS_VECTOR_SIZE
from combo_beam.model.embeddings.static import StaticVectors
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.network.dependency_heads import (
    BestHeadLabeler,
    BiaffineArcScorer,
    DotArcScorer,
    EnhancedArcLabeler,
    WeightedHeadLabeler,
)
from combo_beam.model.network.encoders import (
    CharacterCnn,
    FormEncoder,
    Projection,
    SentenceEncoder,
    StandardizingProjection,
    WordDropout,
)
from combo_beam.model.network.seq2seq import DecoderInitializer, HeadTagDecoder, SpanLabeler
from combo_beam.model.network.taggers import (
    BoundaryTagger,
    CharacterLemmatizer,
    EmbeddingTagger,
    FeatureTagger,
    Tagger,
)


class ComboNetwork(nn.Module):
    """A container of stages, which callers run separately. Child names are stored in the weight names.

    Each target has a head of the same name, and each input column an embedding named `{column}_input`.

    Args:
        bundle: The model whose configuration, vocabulary and signature determine the stages. Its weights
            are not loaded.

    Attributes:
        words: The context-independent encoder of word forms.
        word_input: The projection of the transformer's vectors, if there is a transformer.
        drop_words: Dropout of whole input features.
        boundaries: The segmenter's tagger, if the model accepts raw text.
        encoder: The BiLSTM.
        sequence_start: The initializer of the seq2seq graph decoder, if the model has one.
        sequence: The seq2seq graph decoder, if the model has one.
    """

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        config = bundle.config
        vocabulary = bundle.vocabulary
        signature = bundle.signature
        character_count = len(vocabulary.characters)
        self.words: nn.Module = (
            FormEncoder(config, character_count, bundle.pretrained.size)
            if isinstance(bundle.pretrained, StaticVectors)
            else CharacterCnn(config, character_count)
        )
        if isinstance(bundle.pretrained, TransformerSpec):
            self.word_input = StandardizingProjection(bundle.pretrained.size, config.static_size)
        for column in signature.input_columns:
            self.add_module(
                f"{column}_input",
                CharacterCnn(config, character_count)
                if column == "lemma"
                else Projection(len(vocabulary.get_symbols(column)), config.tag_size),
            )
        feature_sizes = [config.get_feature_size(feature) for feature in signature.features]
        self.drop_words = WordDropout(feature_sizes, config.word_dropout)
        if signature.accepts_raw_text:
            self.boundaries = BoundaryTagger(bundle.form_vector_size, config)
        self.encoder = SentenceEncoder(sum(feature_sizes), config)

        state_size = 2 * config.lstm_size
        hidden_size = config.tagger_size
        dropout = config.head_dropout
        scorer_class = {"biaffine": BiaffineArcScorer, "dot": DotArcScorer}[config.arc_scorer]
        labeler_class = {"best_head": BestHeadLabeler, "weighted_heads": WeightedHeadLabeler}[config.labeller]
        head_factories: dict[str, Callable[[], nn.Module]] = {
            "upos": lambda: EmbeddingTagger(state_size, UPOS_VECTOR_SIZE, len(vocabulary.upos), dropout),
            "xpos": lambda: Tagger(state_size, hidden_size, len(vocabulary.xpos), dropout),
            "feats": lambda: FeatureTagger(
                state_size,
                hidden_size,
                [len(values) + 1 for values in vocabulary.feats.values()] or [1],
                dropout,
            ),
            "lemma": lambda: (
                Tagger(state_size, hidden_size, len(vocabulary.lemma_scripts), dropout)
                if config.lemmatiser == "scripts"
                else CharacterLemmatizer(state_size, config, character_count)
            ),
            "head": lambda: scorer_class(state_size, config),
            "deprel": lambda: labeler_class(state_size, config, len(vocabulary.deprel)),
            "deps": lambda: (
                EnhancedArcLabeler(state_size, config, len(vocabulary.tree_paths), len(vocabulary.templates))
                if config.grapher == "routes"
                else SpanLabeler(state_size, config, len(vocabulary.upos), len(vocabulary.templates))
            ),
        }
        for target in signature.targets:
            self.add_module(target, head_factories[target]())
        if "deps" in signature.targets and config.grapher == "sequence":
            self.sequence_start = DecoderInitializer(state_size, config)
            self.sequence = HeadTagDecoder(config)
