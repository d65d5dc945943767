"""The default pair encoder. It relies on the words that only one text has, which mostly decide the label."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from combo_beam.training.downstream.nli.config import ClassifierConfig
from combo_beam.training.downstream.nli.tensor_ops import PaddedText, gather_tokens, masked_sum

_MAX_COMPONENTS = 256
_UNMATCHED_HIDDEN_SIZE = 64
_MATCHED_HIDDEN_SIZE = 16
_KERNEL_COUNT = 8
_INVERSE_TEMPERATURE = 8.0
_ALIGNMENT_BIAS = 2.0


class AlignmentEncoder(nn.Module):
    """Encodes a premise and a hypothesis by aligning their words.

    A word is matched if the other text has its form or lemma. An unmatched word attends to the other text. A
    matched word is compared with the morphosyntactic vectors and the head of its aligned word. The constant
    factors keep high-dimensional features from dominating low-dimensional ones.

    Args:
        config: The vector sizes, and whether the texts have heads.

    Attributes:
        axes: The PCA projection of the lexical vectors (float32 `[lexical_size, components]`).
        centres: The centers of the Gaussian kernels over cosine similarity (float32 `[kernels]`).
        new: The hidden layer for unmatched words.
        shared: The hidden layer for matched words.
        output_size: The size of an encoded pair.
    """

    axes: Tensor
    centres: Tensor

    def __init__(self, config: ClassifierConfig) -> None:
        super().__init__()
        self._lexical_size = config.lexical_size
        self._uses_heads = config.uses_heads
        component_count = min(_MAX_COMPONENTS, self._lexical_size)
        syntax_size = config.input_size - self._lexical_size
        comparison_count = 1
        if syntax_size:
            comparison_count += 1
        if config.uses_heads:
            comparison_count += 2
        self.register_buffer("axes", torch.zeros(self._lexical_size, component_count))
        self.register_buffer("centres", torch.linspace(0, 1, _KERNEL_COUNT))
        self.new = nn.Linear(3 * component_count + syntax_size + _KERNEL_COUNT, _UNMATCHED_HIDDEN_SIZE)
        self.shared = nn.Linear(syntax_size + comparison_count, _MATCHED_HIDDEN_SIZE)
        self.drop = nn.Dropout(0.25)
        size_per_direction = _KERNEL_COUNT + 2 + _UNMATCHED_HIDDEN_SIZE + _MATCHED_HIDDEN_SIZE
        self.output_size = 3 * component_count + 1 + 2 * size_per_direction

    def fit_principal_components(self, vectors: Tensor) -> None:
        """Fits a half-whitening PCA projection to standardized `vectors` (float32 `[words, input_size]`)."""
        lexical_vectors = vectors[:, : self._lexical_size]
        component_count = self.axes.shape[1]
        eigenvalues, eigenvectors = torch.linalg.eigh(lexical_vectors.T @ lexical_vectors)
        deviations = (eigenvalues[-component_count:] / len(vectors)).clamp(min=1e-3).sqrt()
        self.axes = eigenvectors[:, -component_count:] / (deviations * deviations.mean()).sqrt()

    def forward(self, *pair: PaddedText) -> Tensor:
        """Encodes `pair`, the premises and the hypotheses, as float32 `[batch, output_size]`."""
        premise, hypothesis = (
            {**text, "projected": text["vectors"][..., : self._lexical_size] @ self.axes} for text in pair
        )
        premise_unit_vectors = functional.normalize(premise["projected"], dim=-1)
        hypothesis_unit_vectors = functional.normalize(hypothesis["projected"], dim=-1)
        similarities = premise_unit_vectors @ hypothesis_unit_vectors.mT
        match_mask = _compute_match_mask(premise, hypothesis)
        premise["unmatched"] = premise["mask"] & ~match_mask.any(2)
        hypothesis["unmatched"] = hypothesis["mask"] & ~match_mask.any(1)
        premise_sum = _sum_unmatched_words(premise)
        hypothesis_sum = _sum_unmatched_words(hypothesis)
        sums = torch.cat([0.6 * premise_sum, 0.6 * hypothesis_sum, 0.8 * premise_sum * hypothesis_sum], -1)
        return torch.cat(
            [
                self.drop(sums),
                4 * functional.cosine_similarity(premise_sum, hypothesis_sum)[:, None],
                *self._compare_texts(premise, hypothesis, similarities, match_mask),
                *self._compare_texts(hypothesis, premise, similarities.mT, match_mask.mT),
            ],
            -1,
        )

    def _compare_texts(
        self, source: PaddedText, target: PaddedText, similarities: Tensor, match_mask: Tensor
    ) -> list[Tensor]:
        """Returns features of `source`. Both tensors are `[batch, source_length, target_length]`."""
        unmatched = source["unmatched"]
        similarities = similarities.masked_fill(~target["mask"][:, None], -torch.inf)
        max_similarities = similarities.amax(-1)
        unmatched_count = unmatched.sum(1, keepdim=True)
        kernel_values = (-50 * (max_similarities[..., None] - self.centres) ** 2).exp()
        attention_logits = (
            _INVERSE_TEMPERATURE * similarities + _ALIGNMENT_BIAS * target["unmatched"][:, None]
        )
        attention_weights = attention_logits.softmax(-1)
        words = source["projected"][unmatched]
        contexts = (attention_weights @ target["projected"])[unmatched]
        syntax_vectors = source["vectors"][unmatched][:, self._lexical_size :]
        word_features = torch.cat([words, contexts, words * contexts, syntax_vectors], -1)
        inputs = torch.cat([0.5 * self.drop(word_features), 2 * kernel_values[unmatched]], -1)
        aligned_indices = (similarities + _ALIGNMENT_BIAS * match_mask).argmax(-1)
        return [
            2 * masked_sum(kernel_values, unmatched).log1p(),
            2 * unmatched_count.log1p() - 2,
            2.0 * (unmatched_count == 0),
            _masked_max_pool(self.new(inputs), unmatched),
            self._compare_aligned_words(source, target, max_similarities, aligned_indices),
        ]

    def _compare_aligned_words(
        self, source: PaddedText, target: PaddedText, max_similarities: Tensor, aligned_indices: Tensor
    ) -> Tensor:
        """Returns features of the matched words of `source`. Both tensors are `[batch, source_length]`."""
        matched = source["mask"] & ~source["unmatched"]
        comparisons = [4 * max_similarities - 3]
        source_syntax = source["vectors"][..., self._lexical_size :]
        target_syntax = target["vectors"][..., self._lexical_size :]
        if source_syntax.numel():
            differences = source_syntax - gather_tokens(target_syntax, aligned_indices)
            comparisons.append(2 * differences.square().mean(-1))
        if self._uses_heads:
            heads = source["head"]
            is_head_aligned = aligned_indices.gather(1, heads) == target["head"].gather(1, aligned_indices)
            is_head_unmatched = source["unmatched"].gather(1, heads)
            comparisons += [3.0 * is_head_aligned, 3.0 * is_head_unmatched]
        inputs = torch.cat(
            [0.3 * self.drop(source_syntax[matched]), torch.stack(comparisons, -1)[matched]], -1
        )
        return _masked_max_pool(self.shared(inputs), matched)


def _compute_match_mask(first: PaddedText, second: PaddedText) -> Tensor:
    """Returns bool `[batch, first_length, second_length]`, True where two words share a form or a lemma."""
    # Padding and blank values have the hash 0, and match nothing.
    form_matches, lemma_matches = (
        (first[name][:, :, None] == second[name][:, None]) & (first[name][:, :, None] != 0)
        for name in ("form", "lemma")
    )
    return form_matches | lemma_matches


def _sum_unmatched_words(text: PaddedText) -> Tensor:
    """Returns the sum of the unmatched words' projected vectors, divided by `sqrt(1 + count)`."""
    unmatched = text["unmatched"]
    return masked_sum(text["projected"], unmatched) / (1 + unmatched.sum(1, keepdim=True)).sqrt()


def _masked_max_pool(values: Tensor, mask: Tensor) -> Tensor:
    """Returns each example's maximum of `relu(values)`, which has one row per True entry of `mask`."""
    padded = values.new_zeros(*mask.shape, values.shape[1])
    padded[mask] = values.relu()
    return padded.amax(1)
