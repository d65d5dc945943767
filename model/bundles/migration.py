"""Upgrades the JSON of older bundle formats. Keys that were only added have defaults in the parsers."""

from typing import Any

FORMAT_VERSION = 3


def upgrade_to_latest_format(version: int, network: dict[str, Any], vocabulary: dict[str, Any]) -> None:
    """Upgrades `network` and `vocabulary`, the parsed JSON files, in place from format `version`."""
    if version < 2:
        _upgrade_format_1_to_2(network)
    if version <= 3:  # The first bundles of format 3 need this upgrade too, which is idempotent.
        _upgrade_format_2_to_3(network, vocabulary)


def _upgrade_format_1_to_2(network: dict[str, Any]) -> None:
    """Adds the features and targets, which were fixed in format 1."""
    targets = ["upos", "xpos", "feats", "lemma", "head", "deprel"]
    network.setdefault("task", {"features": ["char", "word"], "targets": targets})


def _upgrade_format_2_to_3(network: dict[str, Any], vocabulary: dict[str, Any]) -> None:
    """Removes the heads' vector quantization, and the affixes that are now derived from `multiwords`."""
    for stage, graph in network["programs"].items():
        for node in graph["steps"]:
            if stage in ("upos", "deprel") and node["operation"] == "to_steps":
                node["operation"] = "identity"
    for values in (vocabulary, *vocabulary.get("languages", {}).values()):
        values.pop("multiword_endings", None)
        values.pop("multiword_beginnings", None)
