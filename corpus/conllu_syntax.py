"""Fragments of CoNLL-U syntax that several readers and writers need."""

NEWDOC_PATTERN = r"(?m)^#[ \t]*newdoc(?:[ \t]+id[ \t]*=(.*)|[ \t]*)$"
"""Matches a `# newdoc` line, in Python's and in Arrow's regular expressions. Group 1 is the id."""


def format_range_line(first_id: int, last_id: int, token: str, misc: str) -> str:
    """Returns the CoNLL-U line of a multiword token, with its line break.

    Args:
        first_id: The id of the token's first word.
        last_id: The id of its last word.
        token: The FORM column.
        misc: The MISC column.
    """
    return f"{first_id}-{last_id}\t{token}\t_\t_\t_\t_\t_\t_\t_\t{misc}\n"
