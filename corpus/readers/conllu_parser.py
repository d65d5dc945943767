"""Parses and validates the lines of one CoNLL-U sentence."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from combo_beam.corpus.errors import BadRecordError, PartialRecordError
from combo_beam.corpus.records import (
    MAX_SENTENCE_CHARACTERS,
    MAX_SENTENCE_WORDS,
    SENTENCE_TOO_LONG,
    Origin,
    PretokenizedSentence,
)
from combo_beam.corpus.unicode import format_comment_line, replace_surrogates

if TYPE_CHECKING:
    import conllu

_IDS = [str(word_id) for word_id in range(MAX_SENTENCE_WORDS + 2)]
_HEADS = {text: word_id for word_id, text in enumerate(_IDS)} | {"_": 0}
_RANGE = re.compile(r"([1-9][0-9]{0,3})-([1-9][0-9]{0,3})")
_KEYED_COMMENT = re.compile(r"#\s*(sent_id|text)\s*=(.*)")


def parse_conllu_sentence(
    lines: Sequence[str], origin: Origin, first_line_number: int, starts_document: bool, conllx: bool = False
) -> PretokenizedSentence:
    """Parses one sentence, and aligns its tokens with its text.

    Args:
        lines: The comment and token lines, without line breaks.
        origin: The document of the sentence.
        first_line_number: The line number of `lines[0]`.
        starts_document: Whether the sentence is the first of its document.
        conllx: Whether the last two columns are the optional PHEAD and PDEPREL of CoNLL-X.

    Raises:
        PartialRecordError: The sentence is malformed in a way that truncation can cause.
        BadRecordError: The sentence is otherwise malformed, or too long.
    """
    sentence = PretokenizedSentence(
        origin, first_line_number, text="", columns=(), starts=(), ends=(), starts_document=starts_document
    )
    comments: list[str] = []
    rows: list[list[str]] = []
    ranges: dict[int, tuple[int, list[str]]] = {}
    range_end = empty_node_count = 0
    for line_number, line in enumerate(lines, first_line_number):
        fields = line.split("\t")
        if len(fields) != 10 or "" in fields or line[0] == "#" or line[-1] == " ":
            if not line.strip():
                continue
            if line[0] == "#":
                if rows or ranges or empty_node_count:
                    raise BadRecordError(
                        f"line {line_number}: a comment inside a sentence; is a blank line missing?"
                    )
                comments.append(line)
                continue
            fields = _normalize_fields(line, line_number, conllx)
        word_count = len(rows)
        if fields[0] == _IDS[word_count + 1]:
            if word_count == MAX_SENTENCE_WORDS:
                raise BadRecordError(SENTENCE_TOO_LONG)
            rows.append(fields)
            empty_node_count = 0
        elif fields[0] == f"{word_count}.{empty_node_count + 1}" and word_count not in ranges:
            empty_node_count += 1
            if empty_node_count > MAX_SENTENCE_WORDS:
                raise BadRecordError(SENTENCE_TOO_LONG)
            sentence.empty_nodes[word_count] = (
                sentence.empty_nodes.get(word_count, "") + "\t".join(fields) + "\n"
            )
        elif (range_match := _RANGE.fullmatch(fields[0])) and range_end < int(
            range_match[1]
        ) == word_count + 1 < int(range_match[2]):
            range_end = int(range_match[2])
            ranges[word_count] = (range_end, fields)
        else:
            raise BadRecordError(
                f"line {line_number}: found id {fields[0][:20]!r} where word id {word_count + 1} was expected"
            )
    if not rows:
        is_sentence_start = any(_KEYED_COMMENT.match(line) for line in comments)
        raise (PartialRecordError if is_sentence_start else BadRecordError)(
            "comments are not followed by a sentence"
        )
    if range_end > len(rows):
        raise PartialRecordError(
            f"a multiword token ends at word {range_end}, but the sentence has {len(rows)} word(s)"
        )

    columns = list(zip(*(map(_convert_conllx_fields, rows) if conllx else rows), strict=True))[1:]
    if invalid_heads := [head for head in columns[5] if _HEADS.get(head, MAX_SENTENCE_WORDS + 1) > len(rows)]:
        error_type = PartialRecordError if invalid_heads[0].isdecimal() else BadRecordError
        raise error_type(f"HEAD {invalid_heads[0][:20]!r} is not a word id of this sentence")
    sentence.columns = columns
    _read_comments(sentence, comments)
    _align_tokens(sentence, ranges)
    return sentence


def convert_tokenlist(tokens: conllu.TokenList, origin: Origin, sentence_number: int) -> PretokenizedSentence:
    """Converts a `conllu.TokenList` to a record. Fields that a token lacks are blank.

    Args:
        tokens: The sentence.
        origin: Its document.
        sentence_number: Its 1-based position in the document.

    Raises:
        TypeError: `tokens` is not a `conllu.TokenList`.
        BadRecordError: `tokens` is not a valid CoNLL-U sentence, or is too long.
    """
    import conllu

    if not isinstance(tokens, conllu.TokenList):
        raise TypeError(f"expected a conllu.TokenList, got {type(tokens).__name__}")
    lines = [
        format_comment_line(key, str(value)) if value else format_comment_line(key, "").removesuffix(" = \n")
        for key, value in tokens.metadata.items()
    ]
    for token_id, token in enumerate(tokens, 1):
        fields = [
            token.get(name, token_id if name == "id" else None) for name in conllu.parser.DEFAULT_FIELDS
        ]
        lines.append("\t".join(map(conllu.serializer.serialize_field, fields)))
        if "\n" in lines[-1]:
            raise BadRecordError(f"sentence {sentence_number} has a line break in token {token_id}")
    lines = [replace_surrogates(line.removesuffix("\n"))[0] for line in lines]
    return parse_conllu_sentence(lines, origin, sentence_number, starts_document=sentence_number == 1)


def _normalize_fields(line: str, line_number: int, conllx: bool) -> list[str]:
    """Returns the ten fields of a line that has trailing whitespace or empty cells, as editors produce."""
    fields = line.rstrip(" ").split("\t")
    while len(fields) > 10 and not fields[-1].strip():
        fields.pop()
    if conllx and len(fields) == 8:
        fields += ["_", "_"]
    if len(fields) != 10:
        raise BadRecordError(f"line {line_number}: expected 10 fields separated by tabs, found {len(fields)}")
    if not fields[1]:
        raise BadRecordError(f"line {line_number}: FORM is empty")
    return [field or "_" for field in fields]


def _convert_conllx_fields(fields: list[str]) -> list[str]:
    """Moves the projective head and label, for which CoNLL-U has no columns, to MISC."""
    if not fields[8].isdecimal():
        return fields
    return [*fields[:8], "_", f"PHead={fields[8]}" + ("" if fields[9] == "_" else f"|PDeprel={fields[9]}")]


def _read_comments(sentence: PretokenizedSentence, comments: list[str]) -> None:
    comment_lines = []
    for line in comments:
        if match := _KEYED_COMMENT.match(line):
            value = match[2].strip()
            if not value:
                continue  # An empty value counts as missing, so the writer generates it.
            if match[1] == "sent_id":
                sentence.sent_id = sentence.sent_id or value
            elif not sentence.has_text_comment:
                sentence.text = value
                sentence.has_text_comment = True
        comment_lines.append(line + "\n")
    sentence.comments = "".join(comment_lines)


def _align_tokens(sentence: PretokenizedSentence, ranges: dict[int, tuple[int, list[str]]]) -> None:
    forms, miscs = sentence.columns[0], sentence.columns[8]
    tokens = [(form, misc, 1) for form, misc in zip(forms, miscs, strict=True)]
    for start_index, (stop_index, fields) in reversed(ranges.items()):
        tokens[start_index:stop_index] = [(fields[1], fields[9], stop_index - start_index)]
        sentence.range_lines[start_index] = "\t".join(fields) + "\n"
        sentence.multiword_forms |= dict.fromkeys(range(start_index, stop_index), fields[1])
    if not sentence.has_text_comment:
        spaced_forms = (
            form if "SpaceAfter=No" in misc.split("|") else form + " " for form, misc, _ in tokens
        )
        sentence.text = "".join(spaced_forms).removesuffix(" ")
    if len(sentence.text) > MAX_SENTENCE_CHARACTERS:
        raise BadRecordError(SENTENCE_TOO_LONG)

    starts: list[int] = []
    ends: list[int] = []
    position = 0
    find = sentence.text.find
    for form, _, word_count in tokens:
        start = find(form, position)
        if start >= 0:
            position = start + len(form)
        starts += [start] * word_count
        ends += [position] * word_count
    sentence.starts, sentence.ends = starts, ends
