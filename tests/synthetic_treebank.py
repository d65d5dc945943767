"""A synthetic language on which a model trains in seconds, with a small recipe and encoders for it."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from sample_data import write_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import combo_beam

NOUNS = ["mira", "tolo", "kesu", "banu", "rilo", "zeda"]
VERBS = ["fen", "gul", "dor", "hap"]
SUBWORDS = ["[UNK]", "[CLS]", "[SEP]", "##s", "##ed", "de", "le", "po", "ka", ".", *NOUNS, *VERBS]
VECTORS_ONLY_OPTIONS = {"features": "word", "targets": "upos,head"}
TINY_RECIPE = """
epochs = 16
optimiser = "soap"
batch_words = 150
learning_rate = 0.01
evaluations = 2
[network]
character_size = 12
character_filters = [24, 24]
spelling_size = 24
static_size = 16
lstm_size = 30
lstm_layers = 1
tagger_size = 24
lemma_character_size = 16
lemma_filters = [24, 24]
arc_size = 24
label_size = 24
graph_size = 16
segmenter_size = 24
segmenter_layers = 2
[vectors]
size = 8
"""


@dataclass(eq=False)
class Node:
    """A word of a generated sentence, or an empty node if `form` is `_`."""

    form: str
    lemma: str
    upos: str
    feats: str = "_"
    head: Node | None = None
    label: str = "root"
    graph: list | None = None
    """The enhanced `(head, label)` arcs, or None if they equal the tree's arc."""


def _generate_sentence(rng):
    """Returns the nodes of one sentence.

    A subject and a verb are followed by any of: an object, a phrase with `po` or `dul` (`de le`), and a
    second clause.
    """

    def make_noun(head, label, graph=None):
        lemma = rng.choice(NOUNS)
        is_plural = rng.random() < 0.5
        form = f"{lemma}s" if is_plural else lemma
        feats = f"Number={'Plur' if is_plural else 'Sing'}"
        return Node(form, lemma, "NOUN", feats=feats, head=head, label=label, graph=graph)

    def make_verb(head=None, label="root", graph=None):
        lemma = rng.choice(VERBS)
        return Node(f"{lemma}ed", lemma, "VERB", feats="Tense=Past", head=head, label=label, graph=graph)

    def make_function_word(form, upos, head, label, graph=None):
        return Node(form, form, upos, feats=f"Kind={upos.title()}", head=head, label=label, graph=graph)

    root = make_verb()
    subject = make_noun(root, "nsubj")
    nodes = [subject, root]
    if rng.random() < 0.5:
        nodes.append(make_noun(root, "obj"))
    if preposition := rng.choice(["", "de", "po"]):
        oblique = make_noun(root, "obl", [(root, f"obl:{preposition}")])
        nodes.append(make_function_word(preposition, "ADP", oblique, "case"))
        if preposition == "de":
            nodes.append(make_function_word("le", "DET", oblique, "det"))
        nodes.append(oblique)
    clause_type = rng.choice(["", "", "verb", "gap"])
    if clause_type == "verb":
        second_verb = make_verb(root, "conj", [(root, "conj:ka")])
        subject.graph = [(root, "nsubj"), (second_verb, "nsubj")]
        nodes += [make_function_word("ka", "CCONJ", second_verb, "cc"), second_verb]
    elif clause_type == "gap":
        gap = Node("_", "_", "_", graph=[(root, "conj:ka")])
        promoted = make_noun(root, "conj", [(gap, "nsubj")])
        nodes += [make_function_word("ka", "CCONJ", promoted, "cc", [(gap, "cc")]), promoted, gap]
        nodes.append(make_noun(promoted, "orphan", [(gap, "obj")]))
    return [*nodes, Node(".", ".", "PUNCT", head=root, label="punct")]


def _format_sentence(nodes, sentence_id):
    node_ids = {None: 0}
    word_count = 0
    for node in nodes:
        if node.form == "_":
            node_ids[node] = word_count + 0.1
        else:
            word_count += 1
            node_ids[node] = word_count
    rows = []
    for node in nodes:
        node_id = node_ids[node]
        if node.form == "de":
            rows.append([f"{node_id}-{node_id + 1}", "dul", *["_"] * 8])
        if node.form == "_":
            xpos_to_deprel = ["_"] * 4
        else:
            xpos_to_deprel = [node.upos[0] + node.upos[-1], node.feats, node_ids[node.head], node.label]
        arcs = sorted((node_ids[head], label) for head, label in node.graph or [(node.head, node.label)])
        deps = "|".join(f"{head}:{label}" for head, label in arcs)
        misc = "SpaceAfter=No" if node is nodes[-2] else "_"
        rows.append([node_id, node.form, node.lemma, node.upos, *xpos_to_deprel, deps, misc])
    text = " ".join(node.form for node in nodes[:-1] if node.form != "_").replace("de le", "dul")
    lines = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    return f"# sent_id = {sentence_id}\n# text = {text}.\n{lines}\n"


def generate_treebank(count, seed):
    """Returns `count` sentences as CoNLL-U text, determined by `seed`."""
    rng = random.Random(seed)
    return "".join(_format_sentence(_generate_sentence(rng), index) for index in range(count))


def blank_columns(text, *columns):
    """Returns the CoNLL-U `text` with `_` in the zero-based `columns`. Blanking DEPS removes empty nodes."""
    rows = [line.split("\t") for line in text.split("\n")]
    if 8 in columns:
        rows = [row for row in rows if not (len(row) == 10 and "." in row[0])]
    return "\n".join(
        "\t".join("_" if index in columns else field for index, field in enumerate(row)) for row in rows
    )


def build_tokenizer():
    """Returns a WordPiece tokenizer whose vocabulary is `SUBWORDS`."""
    token_ids = {subword: index for index, subword in enumerate(SUBWORDS)}
    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


def write_transformer(directory, kind="bert", **settings):
    """Writes an untrained transformer with a capacity of 28 subwords, and returns `directory`.

    Args:
        directory: Output directory for the model and its tokenizer.
        kind: The Hugging Face model type.
        **settings: Additional fields of the model's configuration.
    """
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(SUBWORDS), max_position_embeddings=32, pad_token_id=0, **sizes, **settings
    )
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=build_tokenizer(), unk_token="[UNK]"
    ).save_pretrained(directory)
    return directory


@dataclass
class SyntheticTreebank:
    """The paths of a recipe and its data. It unpacks to the first three arguments of `combo_beam.train`."""

    recipe: Path
    train_file: Path
    dev_file: Path

    def __iter__(self):
        return iter((self.recipe, self.train_file, self.dev_file))

    def train(self, output, *changes, **options):
        """Trains into `output` with the recipe `changes`, and returns the dev scores with gold tokens."""
        return combo_beam.train(*self, output, changes=changes, **{"device": "cpu"} | options)["given_tokens"]


def write_training_files(directory):
    """Writes a recipe, static vectors and data to `directory`, and returns their `SyntheticTreebank`."""
    write_file(directory / "encoder/tokenizer.json", build_tokenizer().to_str())
    embeddings = np.random.default_rng(0).normal(size=(len(SUBWORDS), 12)).astype(np.float32)
    safetensors.numpy.save_file(
        {"word_embeddings.weight": embeddings}, directory / "encoder/model.safetensors"
    )
    return SyntheticTreebank(
        recipe=write_file(
            directory / "tiny.toml", TINY_RECIPE + f"encoder = {json.dumps(str(directory / 'encoder'))}\n"
        ),
        train_file=write_file(directory / "train.conllu", generate_treebank(200, 1)),
        dev_file=write_file(directory / "dev.conllu", generate_treebank(40, 2)),
    )
