"""Edit scripts, which transform a form into its lemma and are the classes that the network predicts."""

from collections.abc import Callable, Sequence

EditScript = tuple[str, str, str, str, str]
"""The casing, the prefix to remove, the prefix to add, the suffix to remove and the suffix to add."""

COPY_SCRIPT: EditScript = ("keep", "", "", "", "")


def to_lowercase(form: str) -> str:
    """Returns `form` in lowercase, without the combining dot that `str.lower` adds for Turkish dotted I."""
    return form.replace("\u0130", "i").lower()


def get_common_prefix_length(first: str, second: str) -> int:
    """Returns the length of the common prefix of `first` and `second`."""
    if first.startswith(second):
        return len(second)
    for index, (first_character, second_character) in enumerate(zip(first, second, strict=False)):
        if first_character != second_character:
            return index
    return min(len(first), len(second))


CASING_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "keep": str,
    "lower": to_lowercase,
    "title": str.capitalize,
    "upper": str.upper,
}
_MAX_PREFIX_LENGTH = 5


def compute_edit_script(form: str, lemma: str) -> EditScript:
    """Returns the script that transforms `form` into `lemma` and preserves the longest stem."""
    best_script = ("keep", "", "", form, lemma)
    best_stem_length = 0
    for casing, apply_casing in CASING_FUNCTIONS.items():
        cased_form = apply_casing(form)
        if cased_form == lemma:
            # A lowercase word gets the same script as its capitalized variant.
            is_lowercase = lemma == form.lower() and form == lemma != form.upper()
            return "lower" if is_lowercase else casing, "", "", "", ""
        for removed_length in range(min(len(cased_form), _MAX_PREFIX_LENGTH + 1)):
            for added_length in range(min(len(lemma), _MAX_PREFIX_LENGTH + 1)):
                stem_length = get_common_prefix_length(cased_form[removed_length:], lemma[added_length:])
                prefix_penalty = 1 if removed_length or added_length else 0
                if stem_length > best_stem_length + prefix_penalty:
                    best_script = (
                        "lower" if cased_form == to_lowercase(form) else casing,
                        cased_form[:removed_length],
                        lemma[:added_length],
                        cased_form[removed_length + stem_length :],
                        lemma[added_length + stem_length :],
                    )
                    best_stem_length = stem_length
    return best_script


def apply_edit_script(script: Sequence[str], form: str) -> str | None:
    """Returns the lemma that `script` produces from `form`, or None if the script is not applicable."""
    casing, old_prefix, new_prefix, old_suffix, new_suffix = script
    cased_form = CASING_FUNCTIONS[casing](form)
    stem_end = len(cased_form) - len(old_suffix)
    if stem_end > len(old_prefix) and cased_form.startswith(old_prefix) and cased_form.endswith(old_suffix):
        return new_prefix + cased_form[len(old_prefix) : stem_end] + new_suffix
    return None
