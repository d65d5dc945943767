"""Converts CoNLL-U Plus, whose `# global.columns` comment declares its columns, to the standard ten."""

import re
from collections.abc import Sequence

from combo_beam.corpus.errors import BadRecordError

STANDARD_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")

_DECLARATION = re.compile(r"(?m)^\ufeff?#[^\S\n]*global\.columns[^\S\n]*=(.*)")
# These are the escapes that Universal Dependencies defines for MISC values.
_MISC_ESCAPES = str.maketrans({"\\": r"\\", "|": r"\p", " ": r"\s"})


def find_column_declaration(text: str) -> tuple[str, ...] | None:
    """Returns the column names of the last `# global.columns` comment in `text`, or None."""
    declarations = _DECLARATION.findall(text) if "global.columns" in text else []
    if not declarations:
        return None
    return tuple(
        name.upper() if name.upper() in STANDARD_COLUMNS else name for name in declarations[-1].split()
    )


def convert_to_standard_columns(
    lines: list[str], columns: Sequence[str], first_line_number: int
) -> list[str]:
    """Returns the lines of one sentence with the standard columns. Each custom column becomes a MISC entry.

    The declaration becomes a blank line, which keeps the line numbers and is left out of the output.

    Args:
        lines: The lines of the sentence, without line breaks.
        columns: The declared column names.
        first_line_number: The line number of `lines[0]`, for error messages.

    Raises:
        BadRecordError: `columns` lacks FORM or repeats a name, or a line has a different number of fields.
    """
    if columns == STANDARD_COLUMNS:
        return lines
    if "FORM" not in columns or len(set(columns)) < len(columns):
        raise BadRecordError(
            f"# global.columns must include FORM and have no duplicate names, got {' '.join(columns)[:200]!r}"
        )
    converted = []
    word_count = 0
    for line_number, line in enumerate(lines, first_line_number):
        values = line.rstrip(" ").split("\t")
        is_word = len(values) == len(columns) > 1 and columns[0] != "ID"  # A first column may start with "#".
        if not line.strip() or (line[0] == "#" and not is_word):
            converted.append("" if _DECLARATION.match(line) else line)
            continue
        if len(values) < len(columns) or "".join(values[len(columns) :]).strip():
            raise BadRecordError(
                f"line {line_number}: # global.columns declares {len(columns)} fields, found {len(values)}"
            )
        word_count += 1
        fields = {"ID": str(word_count)} | dict(zip(columns, values, strict=False))
        entries = [
            value if name == "MISC" else f"{name}={value.translate(_MISC_ESCAPES)}"
            for name, value in fields.items()
            if (name == "MISC" or name not in STANDARD_COLUMNS) and value not in ("", "_")
        ]
        fields["MISC"] = "|".join(entries) or "_"
        converted.append("\t".join(fields.get(name, "_") for name in STANDARD_COLUMNS))
    return converted
