"""Reads the teacher's pseudo-labeled sentences, and collects a lemma lexicon from them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.io.discovery import stream_treebank
from combo_beam.corpus.records import PretokenizedSentence, iter_record_chunks
from combo_beam.model.bundles.bundle import BundleFiles
from combo_beam.model.signature import ModelSignature

_CHUNK_CHARACTERS = 500_000
_MIN_LEXICON_FREQUENCY = 2
_MAX_LEXICON_SIZE = 50_000


@dataclass(frozen=True)
class DistillationData:
    """The pseudo-labeled corpus on which a student is trained, and its provenance."""

    conllu_url: str
    """The location of the CoNLL-U that the teacher wrote."""
    teacher_fingerprint: str
    credits: Sequence[str]
    """The teacher's attributions, which the student inherits."""

    def iter_deduplicated_chunks(
        self, dev: Sequence[PretokenizedSentence]
    ) -> Iterator[list[PretokenizedSentence]]:
        """Yields the distinct sentences in chunks, except those in `dev`, which would inflate dev scores."""
        seen_keys = set(map(_make_sentence_key, dev))

        def iter_unseen_sentences(
            sentences: Iterable[PretokenizedSentence],
        ) -> Iterator[PretokenizedSentence]:
            for sentence in sentences:
                key = _make_sentence_key(sentence)
                if key not in seen_keys:
                    seen_keys.add(key)
                    yield sentence

        return iter_record_chunks(
            iter_unseen_sentences(stream_treebank([self.conllu_url])), _CHUNK_CHARACTERS
        )


def _make_sentence_key(sentence: PretokenizedSentence) -> str:
    return "\t".join(sentence.columns[0])


def check_teacher(teacher: BundleFiles, student: ModelSignature) -> None:
    """Raises `UsageError` unless `teacher` predicts every input column and target of `student`."""
    required_columns = (*student.input_columns, *student.targets)
    missing_columns = [column for column in required_columns if column not in teacher.signature.targets]
    if missing_columns:
        available_targets = ",".join(target for target in student.targets if target not in missing_columns)
        raise UsageError(
            f"the teacher does not predict {missing_columns[0]}, which the student requires; "
            f"choose another --teacher, or --set targets={available_targets}"
        )


class LexiconBuilder:
    """Collects the words that the teacher labels as identical to their lemma.

    The lexicon lets the lemmatizer prefer `encode` to `encod`. The teacher's other lemmas are less reliable.
    """

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def iter_and_count_chunks(
        self, chunks: Iterable[list[PretokenizedSentence]]
    ) -> Iterator[list[PretokenizedSentence]]:
        """Yields `chunks` unchanged, and counts their words as a side effect."""
        for chunk in chunks:
            words = (word for sentence in chunk for word in zip(*sentence.columns[:3], strict=True))
            self._counts.update((upos, form) for form, lemma, upos in words if form == lemma)
            yield chunk

    def build_lexicon(self) -> dict[str, list[str]]:
        """Returns the frequent lowercase words counted so far, sorted and grouped by UPOS."""
        lexicon: dict[str, list[str]] = {}
        for (upos, word), count in sorted(self._counts.most_common(_MAX_LEXICON_SIZE)):
            if count >= _MIN_LEXICON_FREQUENCY and word.isalpha() and word.islower():
                lexicon.setdefault(upos, []).append(word)
        return lexicon
