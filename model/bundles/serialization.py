"""Converts the parts of a bundle to and from JSON.

Every key is a literal, so Python names can change. The keys, their order and their defaults are the format:
a bundle's fingerprint is a hash of these bytes.

In each `*_from_json` function, `stored` is the parsed JSON object and `source` names the file in error
messages. Each raises `UsageError` for an unknown or missing key.
"""

from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from combo_beam.corpus.stored_json import validate_keys
from combo_beam.model.backends.traced_graph import GraphNode, TracedGraph
from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.bundles.hub import HubReference
from combo_beam.model.confidence import Calibration, PlattParameters
from combo_beam.model.config import NetworkConfig
from combo_beam.model.embeddings.transformer_spec import TransformerSpec
from combo_beam.model.multilingual.language_id import upgrade_language_code
from combo_beam.model.signature import ModelSignature
from combo_beam.model.vocabulary import Vocabulary

_REQUIRED_CONFIG_KEYS = (
    "character_size",
    "character_filters",
    "spelling_size",
    "static_size",
    "lstm_size",
    "lstm_layers",
    "tagger_size",
    "arc_size",
    "label_size",
    "max_distance",
    "segmenter_size",
    "segmenter_layers",
    "word_dropout",
    "input_dropout",
    "lstm_dropout",
    "recurrent_dropout",
    "head_dropout",
    "segmenter_dropout",
)
_CONFIG_DEFAULTS = {
    "character_pooling": "all",
    "tag_size": 32,
    "lemmatiser": "scripts",
    "lemma_character_size": 256,
    "lemma_context_size": 32,
    "lemma_filters": (256, 256, 256),
    "arc_scorer": "biaffine",
    "labeller": "best_head",
    "grapher": "routes",
    "graph_size": 64,
    "beam_width": 4,
    "segmenter_pieces": False,
    "variational": False,
}
"""The values that bundles without these keys were trained with, independent of `NetworkConfig`'s defaults."""
_REQUIRED_VOCABULARY_KEYS = (
    "characters",
    "upos",
    "xpos",
    "feats",
    "deprel",
    "lemma_scripts",
    "lemmas",
    "multiwords",
    "spaced_tokens",
)
_TRANSFORMER_KEYS = ("config", "size", "source", "revision", "opening", "closing", "unknown", "window")


def network_to_json(bundle: Bundle) -> dict[str, Any]:
    """Returns the content of network.json for `bundle`."""
    network = {
        "config": config_to_json(bundle.config),
        "task": signature_to_json(bundle.signature),
        "multilingual": bundle.is_multilingual,
        "calibration": calibration_to_json(bundle.calibration),
        "programs": {stage: traced_graph_to_json(graph) for stage, graph in bundle.traced_graphs.items()},
    }
    if isinstance(bundle.pretrained, TransformerSpec):
        network["transformer"] = transformer_to_json(bundle.pretrained)
    return network


def validate_network_json(stored: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Validates the top-level keys of network.json, and returns `stored` with their defaults filled in."""
    defaults: dict[str, Any] = {"multilingual": False, "calibration": {}, "transformer": None}
    return validate_keys(stored, source, ("config", "task", "programs"), defaults)


def config_to_json(config: NetworkConfig) -> dict[str, Any]:
    """Returns the JSON object for `config`."""
    return {
        "character_size": config.character_size,
        "character_filters": config.character_filters,
        "character_pooling": config.character_pooling,
        "spelling_size": config.spelling_size,
        "static_size": config.static_size,
        "tag_size": config.tag_size,
        "lstm_size": config.lstm_size,
        "lstm_layers": config.lstm_layers,
        "tagger_size": config.tagger_size,
        "lemmatiser": config.lemmatiser,
        "lemma_character_size": config.lemma_character_size,
        "lemma_context_size": config.lemma_context_size,
        "lemma_filters": config.lemma_filters,
        "arc_scorer": config.arc_scorer,
        "arc_size": config.arc_size,
        "labeller": config.labeller,
        "label_size": config.label_size,
        "grapher": config.grapher,
        "graph_size": config.graph_size,
        "beam_width": config.beam_width,
        "max_distance": config.max_distance,
        "segmenter_size": config.segmenter_size,
        "segmenter_layers": config.segmenter_layers,
        "segmenter_pieces": config.segmenter_pieces,
        "word_dropout": config.word_dropout,
        "input_dropout": config.input_dropout,
        "lstm_dropout": config.lstm_dropout,
        "recurrent_dropout": config.recurrent_dropout,
        "head_dropout": config.head_dropout,
        "segmenter_dropout": config.segmenter_dropout,
        "variational": config.variational,
    }


def config_from_json(stored: Mapping[str, Any], source: str) -> NetworkConfig:
    """Parses the `config` section of network.json."""
    values = validate_keys(stored, f"'config' in {source}", _REQUIRED_CONFIG_KEYS, _CONFIG_DEFAULTS)
    return NetworkConfig(
        character_size=values["character_size"],
        character_filters=tuple(values["character_filters"]),
        character_pooling=values["character_pooling"],
        spelling_size=values["spelling_size"],
        static_size=values["static_size"],
        tag_size=values["tag_size"],
        lstm_size=values["lstm_size"],
        lstm_layers=values["lstm_layers"],
        tagger_size=values["tagger_size"],
        lemmatiser=values["lemmatiser"],
        lemma_character_size=values["lemma_character_size"],
        lemma_context_size=values["lemma_context_size"],
        lemma_filters=tuple(values["lemma_filters"]),
        arc_scorer=values["arc_scorer"],
        arc_size=values["arc_size"],
        labeller=values["labeller"],
        label_size=values["label_size"],
        grapher=values["grapher"],
        graph_size=values["graph_size"],
        beam_width=values["beam_width"],
        max_distance=values["max_distance"],
        segmenter_size=values["segmenter_size"],
        segmenter_layers=values["segmenter_layers"],
        segmenter_pieces=values["segmenter_pieces"],
        word_dropout=values["word_dropout"],
        input_dropout=values["input_dropout"],
        lstm_dropout=values["lstm_dropout"],
        recurrent_dropout=values["recurrent_dropout"],
        head_dropout=values["head_dropout"],
        segmenter_dropout=values["segmenter_dropout"],
        variational=values["variational"],
    )


def signature_to_json(signature: ModelSignature) -> dict[str, Any]:
    """Returns the JSON object for `signature`."""
    return {"features": signature.features, "targets": signature.targets}


def signature_from_json(stored: Mapping[str, Any], source: str) -> ModelSignature:
    """Parses the `task` section of network.json."""
    values = validate_keys(stored, f"'task' in {source}", ("features", "targets"))
    return ModelSignature(features=tuple(values["features"]), targets=tuple(values["targets"]))


def calibration_to_json(calibration: Calibration) -> dict[str, Any]:
    """Returns the JSON object for `calibration`."""
    return {
        "given_tokens": _platt_parameters_to_json(calibration.pretokenized),
        "raw_text": _platt_parameters_to_json(calibration.raw_text),
    }


def calibration_from_json(stored: Mapping[str, Any], source: str) -> Calibration:
    """Parses the `calibration` section of network.json."""
    defaults = {"given_tokens": [1.0, 0.0], "raw_text": [1.0, 0.0]}
    values = validate_keys(stored, f"'calibration' in {source}", (), defaults)
    return Calibration(
        pretokenized=_platt_parameters_from_json(values["given_tokens"]),
        raw_text=_platt_parameters_from_json(values["raw_text"]),
    )


def _platt_parameters_to_json(parameters: PlattParameters) -> list[float]:
    return [parameters.slope, parameters.intercept]


def _platt_parameters_from_json(stored: list[float]) -> PlattParameters:
    slope, intercept = stored
    return PlattParameters(slope=slope, intercept=intercept)


def traced_graph_to_json(graph: TracedGraph) -> dict[str, Any]:
    """Returns the JSON object for `graph`."""
    nodes = [
        {"result": node.output_name, "operation": node.operation, "arguments": node.arguments}
        for node in graph.nodes
    ]
    return {"inputs": graph.inputs, "steps": nodes, "outputs": graph.outputs}


def traced_graph_from_json(stored: Mapping[str, Any], stage: str, source: str) -> TracedGraph:
    """Parses the entry for `stage` in the `programs` section of network.json."""
    description = f"program {stage!r} in {source}"
    values = validate_keys(stored, description, ("inputs", "steps", "outputs"))
    nodes = [_graph_node_from_json(node, description) for node in values["steps"]]
    return TracedGraph(inputs=values["inputs"], nodes=nodes, outputs=values["outputs"])


def _graph_node_from_json(stored: Mapping[str, Any], source: str) -> GraphNode:
    values = validate_keys(stored, f"a step of {source}", ("result", "operation", "arguments"))
    return GraphNode(
        output_name=values["result"], operation=values["operation"], arguments=values["arguments"]
    )


def transformer_to_json(transformer: TransformerSpec) -> dict[str, Any]:
    """Returns the JSON object for `transformer`, without the tokenizer, which has a separate file."""
    return {
        "config": transformer.config,
        "size": transformer.size,
        "source": transformer.source,
        "revision": transformer.revision,
        "opening": transformer.prefix_ids,
        "closing": transformer.suffix_ids,
        "unknown": transformer.unknown_token_id,
        "window": transformer.window_size,
    }


def transformer_from_json(stored: Mapping[str, Any], tokenizer: Tokenizer, source: str) -> TransformerSpec:
    """Parses the `transformer` section of network.json, and combines it with `tokenizer`."""
    values = validate_keys(stored, f"'transformer' in {source}", _TRANSFORMER_KEYS)
    return TransformerSpec(
        tokenizer=tokenizer,
        config=values["config"],
        size=values["size"],
        source=values["source"],
        revision=values["revision"],
        prefix_ids=values["opening"],
        suffix_ids=values["closing"],
        unknown_token_id=values["unknown"],
        window_size=values["window"],
    )


def hub_reference_from_json(stored: Mapping[str, Any], source: str) -> HubReference:
    """Parses only the location of a stored transformer's weights, which needs no tokenizer."""
    values = validate_keys(stored, f"'transformer' in {source}", _TRANSFORMER_KEYS)
    return HubReference(source=values["source"], revision=values["revision"])


def vocabularies_to_json(bundle: Bundle) -> dict[str, Any]:
    """Returns the content of vocabulary.json for `bundle`."""
    languages = {
        code: vocabulary_to_json(vocabulary) for code, vocabulary in bundle.language_vocabularies.items()
    }
    return vocabulary_to_json(bundle.vocabulary) | {"languages": languages}


def vocabularies_from_json(
    stored: Mapping[str, Any], source: str
) -> tuple[Vocabulary, dict[str, Vocabulary]]:
    """Parses vocabulary.json into the network's vocabulary and the vocabularies by language code."""
    shared_values = dict(stored)
    languages = {
        upgrade_language_code(code): vocabulary_from_json(values, f"language {code!r} in {source}")
        for code, values in shared_values.pop("languages", {}).items()
    }
    return vocabulary_from_json(shared_values, source), languages


def vocabulary_to_json(vocabulary: Vocabulary) -> dict[str, Any]:
    """Returns the JSON object for `vocabulary`."""
    return {
        "characters": vocabulary.characters,
        "upos": vocabulary.upos,
        "xpos": vocabulary.xpos,
        "feats": vocabulary.feats,
        "deprel": vocabulary.deprel,
        "lemma_scripts": vocabulary.lemma_scripts,
        "lemmas": vocabulary.lemmas,
        "multiwords": vocabulary.multiword_tokens,
        "spaced_tokens": vocabulary.has_tokens_with_spaces,
        "routes": vocabulary.tree_paths,
        "subtypes": vocabulary.subtypes,
        "lexicon": vocabulary.lexicon,
        "typology": vocabulary.typology,
    }


def vocabulary_from_json(stored: Mapping[str, Any], source: str) -> Vocabulary:
    """Parses one vocabulary: the network's or a language's."""
    defaults: dict[str, Any] = {"routes": {}, "subtypes": {}, "lexicon": {}, "typology": {}}
    values = validate_keys(stored, source, _REQUIRED_VOCABULARY_KEYS, defaults)
    return Vocabulary(
        characters=values["characters"],
        upos=values["upos"],
        xpos=values["xpos"],
        feats=values["feats"],
        deprel=values["deprel"],
        lemma_scripts=values["lemma_scripts"],
        lemmas=values["lemmas"],
        multiword_tokens=values["multiwords"],
        has_tokens_with_spaces=values["spaced_tokens"],
        tree_paths=values["routes"],
        subtypes=values["subtypes"],
        lexicon=values["lexicon"],
        typology=values["typology"],
    )
