"""The public `Document`, `Sentence` and `Word` classes, which are views of a columnar batch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload

import pyarrow as pa

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.empty_nodes import parse_empty_node_deps
from combo_beam.corpus.readers.conllu_parser import convert_tokenlist
from combo_beam.corpus.records import Origin
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.corpus.writers.parquet import to_arrow

if TYPE_CHECKING:
    import conllu

_MAX_DISPLAYED_SENTENCES = 10


@dataclass(frozen=True, slots=True)
class Word:
    """A syntactic word. String attributes have their CoNLL-U values, so `_` means no value.

    Attributes:
        id: The 1-based position in the sentence.
        form: The word form.
        lemma: The lemma.
        upos: The universal part-of-speech tag.
        xpos: The language-specific part-of-speech tag.
        feats: The morphological features, such as `Case=Nom|Number=Sing`.
        head: The `id` of the head, 0 for the root, or None if the sentence is not parsed.
        deprel: The dependency relation to the head.
        deps: The arcs of the enhanced graph, such as `2:nsubj|4:nsubj`.
        misc: Other annotation, such as `SpaceAfter=No`.
        token: The multiword token that contains the word, or None.
        start: The offset in code points at which the word's token starts, or None if it is unknown.
        end: The exclusive end offset of the token, or None if it is unknown.
        confidence: The calibrated probability that the head and the relation are both correct, or None if
            the head was not predicted.
    """

    id: int
    form: str
    lemma: str
    upos: str
    xpos: str
    feats: str
    head: int | None
    deprel: str
    deps: str
    misc: str
    token: str | None
    start: int | None
    end: int | None
    confidence: float | None


class Sentence(Sequence[Word]):
    """An annotated sentence, which is a read-only sequence of `Word` objects.

    In a notebook, it is displayed as its dependency tree.

    Args:
        batch: The batch that contains the sentence.
        index: The index of the sentence in `batch`.
    """

    def __init__(self, batch: SentenceBatch, index: int) -> None:
        self._parent_batch = batch
        self._index = index

    @cached_property
    def _batch(self) -> SentenceBatch:
        return self._parent_batch.slice(self._index, self._index + 1)

    @cached_property
    def words(self) -> list[Word]:
        """The syntactic words, without multiword tokens and empty nodes."""
        columns = [self._batch.words[field.name].to_pylist() for field in fields(Word)[1:]]
        return [Word(word_id, *values) for word_id, values in enumerate(zip(*columns, strict=True), 1)]

    @property
    def id(self) -> str:
        """The sentence id, as in the `# sent_id` comment."""
        return self._parent_batch.sentence_columns["sent_id"][self._index].as_py()

    @property
    def text(self) -> str:
        """The text of the sentence, as in the `# text` comment."""
        return self._parent_batch.sentence_columns["text"][self._index].as_py()

    @property
    def lang(self) -> str | None:
        """The language code, or None if it was neither specified nor needed by the models."""
        return self._get_optional_column("lang")

    @property
    def field(self) -> str | None:
        """The text key that the sentence comes from, or None if its record has only one text."""
        return self._get_optional_column("field")

    def _get_optional_column(self, name: str) -> str | None:
        columns = self._parent_batch.sentence_columns
        return columns[name][self._index].as_py() if name in columns.schema.names else None

    @classmethod
    def from_tokenlist(cls, tokens: "conllu.TokenList") -> Self:
        """Converts a `conllu.TokenList` to a sentence, preserving its annotation.

        No model is run. Use `Annotator.from_tokenlists` to annotate it again.

        Args:
            tokens: The sentence. Missing fields become blank.

        Raises:
            TypeError: `tokens` is not a `conllu.TokenList`.
            ValueError: `tokens` is not a valid CoNLL-U sentence, or exceeds the length limit.
        """
        record = convert_tokenlist(tokens, Origin("tokens", "1"), 1)
        return cls(SentenceBatch.from_pretokenized([record]).assign_sentence_ids(), 0)

    def __len__(self) -> int:
        """Returns the number of words."""
        return int(self._parent_batch.offsets[self._index + 1] - self._parent_batch.offsets[self._index])

    @overload
    def __getitem__(self, index: int) -> Word: ...
    @overload
    def __getitem__(self, index: slice) -> list[Word]: ...
    def __getitem__(self, index: int | slice) -> Word | list[Word]:
        """Returns the word at the 0-based `index`, or a list of words for a slice."""
        return self.words[index]

    def __iter__(self) -> Iterator[Word]:
        """Returns an iterator over the words."""
        return iter(self.words)

    def __repr__(self) -> str:
        return f"Sentence({self.text!r})"

    def vectors(self, name: str) -> Array:
        """Returns one vector for each word.

        Args:
            name: "upos", "deprel" or "word". The last exists only if it was requested for the annotation.

        Returns:
            Float32 `[word_count, size]`.

        Raises:
            KeyError: The sentence has no vectors called `name`.
        """
        return self._batch.get_float_vectors(name)

    def to_conllu(self) -> str:
        """Returns the sentence as CoNLL-U, with its comments and the final blank line."""
        return to_conllu(self._batch).decode()

    def to_tokenlist(self) -> "conllu.TokenList":
        """Returns a copy of the sentence as a `conllu.TokenList`."""
        import conllu

        return conllu.parse(self.to_conllu())[0]

    def to_tree(self) -> str:
        """Returns the dependency tree as indented text for a terminal, with one line per word."""
        children: dict[int | None, list[Word]] = {}
        for word in self:
            children.setdefault(word.head or None, []).append(word)
        lines = []
        stack = [(word, "", "") for word in reversed(children.get(None, []))]
        while stack:
            word, branch, indent = stack.pop()
            lines.append(f"{branch}{word.form}  {word.upos} {word.deprel}\n")
            for reverse_index, child in enumerate(reversed(children.get(word.id, []))):
                is_last = reverse_index == 0
                child_branch = indent + ("└─ " if is_last else "├─ ")
                child_indent = indent + ("   " if is_last else "│  ")
                stack.append((child, child_branch, child_indent))
        return "".join(lines)

    def to_svg(self) -> str:
        """Returns an SVG image with the tree above the words and the additional enhanced arcs below."""
        from combo_beam.corpus.svg import render_svg

        lines = (
            line for name in ("nodes_before", "nodes_after") for line in self._batch.words[name].to_pylist()
        )
        return render_svg(self.words, parse_empty_node_deps("".join(lines)))

    def _repr_html_(self) -> str:
        """Returns the HTML that a notebook displays."""
        return f'<div style="overflow-x:auto">{self.to_svg()}</div>'


class Document(Sequence[Sentence]):
    """An annotated document, which is a read-only sequence of `Sentence` objects.

    In a notebook, it is displayed as the dependency trees of its first ten sentences.

    Args:
        batch: The sentences of the document.
        fingerprint: The fingerprint of the model that annotated them.
    """

    def __init__(self, batch: SentenceBatch, fingerprint: str) -> None:
        self._batch = batch
        self._fingerprint = fingerprint

    @property
    def id(self) -> str | None:
        """The document id, or None if the document has no sentences."""
        return self._batch.sentence_columns["doc_id"][0].as_py() if self else None

    @property
    def meta(self) -> dict[str, Any]:
        """The other fields of the input record. It is empty if the document has no sentences."""
        return json.loads(self._batch.sentence_columns["meta"][0].as_py()) if self else {}

    @cached_property
    def sentences(self) -> list[Sentence]:
        """The sentences, in order."""
        return [Sentence(self._batch, index) for index in range(len(self))]

    def __len__(self) -> int:
        """Returns the number of sentences."""
        return len(self._batch)

    @overload
    def __getitem__(self, index: int) -> Sentence: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sentence]: ...
    def __getitem__(self, index: int | slice) -> Sentence | list[Sentence]:
        """Returns the sentence at the 0-based `index`, or a list of sentences for a slice."""
        return self.sentences[index]

    def __repr__(self) -> str:
        return f"Document({len(self)} sentences, {len(self._batch.words)} words)"

    def _repr_html_(self) -> str:
        """Returns the HTML that a notebook displays."""
        omitted_count = len(self) - _MAX_DISPLAYED_SENTENCES
        html = "".join(sentence._repr_html_() for sentence in self[:_MAX_DISPLAYED_SENTENCES])
        return html + (f"<p>And {omitted_count:,} more.</p>" if omitted_count > 0 else "")

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled slice of Arrow data would include the whole batch that it is a view of.
        return Document, (self._batch.compact(), self._fingerprint)

    def to_conllu(self) -> str:
        """Returns all sentences as CoNLL-U."""
        return to_conllu(self._batch).decode()

    def to_arrow(self) -> pa.Table:
        """Returns a table with one row per sentence, in the schema of the Parquet output."""
        return to_arrow(self._batch, self._fingerprint)
