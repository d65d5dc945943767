"""Times each stage of one warm worker, beside the cost of its arithmetic: `stages.py CORPUS.jsonl`."""

import sys
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from torch import nn

import combo_beam
from combo_beam.corpus.io.discovery import find_inputs
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.records import Annotatable
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.corpus.writers.parquet import to_parquet
from combo_beam.model.backends.int8.runtime import Int8MatMul
from combo_beam.model.embeddings import form_cache
from combo_beam.model.enhanced.label_templates import DepsWriter
from combo_beam.model.enhanced.path_decoder import PathDecoder
from combo_beam.model.inference import parser
from combo_beam.model.inference.postprocessing import ColumnBuilder
from combo_beam.model.segmentation import segmenter

_BLOCK_COUNT = 8
_STAGE_LABELS = {
    "words": "word vectors",
    "boundaries": "segmenter network",
    "encoder": "BiLSTM",
    "deps": "enhanced graphs",
}


class StageTimer:
    """Attributes thread time to the innermost running stage."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._stack = [""]

    def wrap_stage(self, stage: str, function: Callable) -> Callable:
        def call_with_timer(*arguments):
            start_time = time.thread_time()
            self._stack.append(stage)
            result = function(*arguments)
            elapsed = time.thread_time() - start_time
            self.seconds[self._stack.pop()] += elapsed
            self.seconds[self._stack[-1]] -= elapsed
            return result

        return call_with_timer


def iter_blocks(corpus: str) -> Iterator[list[Annotatable]]:
    (file,) = find_inputs([corpus])[0]
    for block, _ in islice(file.iter_blocks(ReadOptions()), _BLOCK_COUNT):
        yield [record for record in block() if isinstance(record, Annotatable)]


def measure_int8_rate() -> float:
    """Returns the peak multiply-adds a second in a product that stays in the core's cache."""
    rng = np.random.default_rng(0)
    rows, inputs, outputs = 256, 1024, 512
    multiply = Int8MatMul(rng.integers(-63, 63, (inputs, outputs), np.int8))
    product = partial(multiply, rng.integers(0, 255, (rows, inputs), np.uint8))
    return rows * inputs * outputs / min(timeit.repeat(product, number=1, repeat=300))


def count_multiply_adds(corpus: str) -> Counter[str]:
    """Returns the multiply-adds a word in each stage, after the first block has filled the form cache."""
    nlp, counts = combo_beam.load("en-fast", "cpu-float32"), Counter()

    def count_layer(stage, layer, inputs, _):
        weights = sum(values.numel() for values in layer.parameters() if values.ndim == 2)
        rows = inputs[-1] if len(inputs) > 1 else inputs[0]  # a convolution has a row for each window
        counts[stage] += weights * rows.shape[:-1].numel()

    for name, layer in nlp.backend._network.named_modules():
        if isinstance(layer, nn.Linear | nn.LSTM):
            layer.register_forward_hook(
                partial(count_layer, _STAGE_LABELS.get(name.partition(".")[0], "heads"))
            )
    for records in islice(iter_blocks(corpus), 2):
        counts.clear()
        word_count = len(nlp.annotate(records).words)
    return Counter({stage: total / word_count for stage, total in counts.items()})


def measure_seconds_per_word(corpus: str) -> Counter[str]:
    timer, nlp = StageTimer(), combo_beam.load("en-fast", "cpu")
    run = nlp.backend.run_stage
    nlp.backend.run_stage = lambda stage, *inputs: timer.wrap_stage(_STAGE_LABELS.get(stage, "heads"), run)(
        stage, *inputs
    )
    for owner, name, stage in [
        (segmenter.Segmenter, "__call__", "tokenization"),
        (form_cache.FormVectorCache, "__call__", "word vectors"),
        (parser, "decode_trees", "tree decoding"),
        (PathDecoder, "decode_graphs", "enhanced graphs"),
        (DepsWriter, "__call__", "enhanced graphs"),
        (ColumnBuilder, "_build_lemma_column", "lemmas"),
        (parser.Parser, "__call__", "batching and columns"),
    ]:
        setattr(owner, name, timer.wrap_stage(stage, getattr(owner, name)))

    word_count = 0
    for index, records in enumerate(iter(timer.wrap_stage("reading", iter_blocks(corpus).__next__), None)):
        if index == 1:  # the first block has loaded the model
            timer.seconds.clear()
            word_count = 0
        sentences = nlp.annotate(records).assign_sentence_ids()
        timer.wrap_stage("writing CoNLL-U", to_conllu)(sentences)
        timer.wrap_stage("writing Parquet", to_parquet)(sentences, "")
        word_count += len(sentences.words)
    return Counter({stage: seconds / word_count for stage, seconds in timer.seconds.items() if stage})


def print_stages(corpus: str) -> None:
    rate, operation_counts, seconds = (
        measure_int8_rate(),
        count_multiply_adds(corpus),
        measure_seconds_per_word(corpus),
    )
    operation_counts["all"] = operation_counts.total()
    print(
        f"Microseconds a word on one core, and at its {rate / 1e9:.0f} billion int8 multiply-adds a second:"
    )
    for stage, stage_seconds in [*seconds.most_common(), ("all", seconds.total())]:
        arithmetic = f"{1e6 * operation_counts[stage] / rate:6.1f}" if operation_counts[stage] else ""
        print(f"  {stage:<24}{1e6 * stage_seconds:6.1f}", arithmetic)


if __name__ == "__main__":
    print_stages(sys.argv[1])
