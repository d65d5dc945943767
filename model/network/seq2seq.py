"""The heads of the seq2seq enhanced graph parser.

`states` is always the encoder's output, float `[batch, max_length, input_size]`. A flat index addresses a
word of the padded batch, as `sentence_index * max_length + position`.
"""

import torch
from torch import Tensor, nn

from combo_beam.model.config import NetworkConfig
from combo_beam.model.enhanced.typology import TYPOLOGY_SIZE
from combo_beam.model.network.layers import Dense, compute_pair_scores, gather_vectors


class DecoderInitializer(nn.Module):
    """Projects the words for the decoder, and computes its initial state from the sentence and typology.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.

    Attributes:
        first: The projection of the first word's state.
        last: The projection of the last word's state.
    """

    def __init__(self, input_size: int, config: NetworkConfig) -> None:
        super().__init__()
        size = config.graph_size
        self.dependent = Dense(input_size, size)
        self.head = Dense(input_size, size)
        self.first = Dense(input_size, size)
        self.last = Dense(input_size, size)
        self.typology = Dense(TYPOLOGY_SIZE, size)

    def forward(
        self, states: Tensor, first_indices: Tensor, last_indices: Tensor, typologies: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Computes the first four arguments of `HeadTagDecoder.forward`.

        Args:
            states: The encoder's output.
            first_indices: The flat index of each sentence's first word, int64 `[batch, 1]`.
            last_indices: The flat index of each sentence's last word, int64 `[batch, 1]`.
            typologies: The typology vector of each sentence's language, float `[batch, 1, TYPOLOGY_SIZE]`.

        Returns:
            The dependent vectors and head vectors (float `[batch, max_length, graph_size]`), and the LSTM's
            initial hidden state and cell state (float `[batch, 1, graph_size]`).
        """
        first_vectors = self.first(gather_vectors(states, first_indices))
        last_vectors = self.last(gather_vectors(states, last_indices))
        cell_state = first_vectors + last_vectors + self.typology(typologies)
        return self.dependent(states).tanh(), self.head(states).tanh(), cell_state.tanh(), cell_state

    predict = forward


class HeadTagDecoder(nn.Module):
    """An LSTM decoder of head tags. It scores a tag by its distance and by the word that it points to.

    Args:
        config: The hyperparameters.

    Attributes:
        tags: The embedding of the previous tag.
        write: The LSTM's input gate.
        keep: The LSTM's forget gate.
        news: The LSTM's cell candidate.
        show: The LSTM's output gate.
        query: The projection that is multiplied with the head vectors.
        onward: The layer that gives the logit of `NEXT_WORD_CLASS`.
        distance: The bias of each distance class.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        size = config.graph_size
        distance_class_count = 2 * config.max_distance + 1
        self.tags = nn.Embedding(distance_class_count + 1, config.tag_size)
        self.write, self.keep, self.news, self.show = (
            Dense(3 * size + config.tag_size, size) for _ in range(4)
        )
        self.query = Dense(2 * size, size)
        self.onward = Dense(2 * size, 1)
        self.distance = nn.Parameter(torch.zeros(distance_class_count))
        nn.init.zeros_(self.query.weight)

    def forward(
        self,
        dependent_vectors: Tensor,
        head_vectors: Tensor,
        hidden_state: Tensor,
        cell_state: Tensor,
        word_indices: Tensor,
        head_indices: Tensor,
        tag_ids: Tensor,
        distance_classes: Tensor,
    ) -> Tensor:
        """Scores whole tag sequences with teacher forcing.

        The first four arguments come from `DecoderInitializer`, and the rest from `build_decoder_inputs`.

        Args:
            dependent_vectors: float `[batch, max_length, graph_size]`.
            head_vectors: float `[batch, max_length, graph_size]`.
            hidden_state: float `[batch, 1, graph_size]`.
            cell_state: float `[batch, 1, graph_size]`.
            word_indices: The flat index of the current word, int64 `[batch, step_count]`.
            head_indices: The flat index of the previous tag's head, int64 `[batch, step_count]`.
            tag_ids: The class of the previous tag, int64 `[batch, step_count]`.
            distance_classes: The class of each word's distance from the current word, int64
                `[batch, step_count, max_length]`.

        Returns:
            The logits, float32 `[batch, step_count, 1 + max_length]`.
        """
        word_vectors = gather_vectors(dependent_vectors, word_indices)
        hidden_states = []
        for inputs in self._build_inputs(word_vectors, head_vectors, head_indices, tag_ids).split(1, 1):
            hidden_state, cell_state = self._apply_cell(inputs, hidden_state, cell_state)
            hidden_states.append(hidden_state)
        return self._compute_logits(word_vectors, torch.cat(hidden_states, 1), head_vectors, distance_classes)

    def predict(
        self,
        dependent_vectors: Tensor,
        head_vectors: Tensor,
        hidden_state: Tensor,
        cell_state: Tensor,
        parent_indices: Tensor,
        word_indices: Tensor,
        head_indices: Tensor,
        tag_ids: Tensor,
        distance_classes: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Advances each hypothesis of a beam search by one time step.

        The arguments are those of `forward`, with `beam_width` in place of `step_count`. `parent_indices`
        (int64 `[batch, beam_width]`) selects each hypothesis's previous states by flat index.

        Returns:
            The logits (float32 `[batch, beam_width, 1 + max_length]`), and the next hidden state and cell
            state (float `[batch, beam_width, graph_size]`).
        """
        word_vectors = gather_vectors(dependent_vectors, word_indices)
        inputs = self._build_inputs(word_vectors, head_vectors, head_indices, tag_ids)
        hidden_state, cell_state = self._apply_cell(
            inputs, gather_vectors(hidden_state, parent_indices), gather_vectors(cell_state, parent_indices)
        )
        logits = self._compute_logits(word_vectors, hidden_state, head_vectors, distance_classes)
        return logits, hidden_state, cell_state

    def _build_inputs(
        self, word_vectors: Tensor, head_vectors: Tensor, head_indices: Tensor, tag_ids: Tensor
    ) -> Tensor:
        return torch.cat(
            [word_vectors, gather_vectors(head_vectors, head_indices), self.tags(tag_ids).tanh()], -1
        )

    def _apply_cell(self, inputs: Tensor, hidden_state: Tensor, cell_state: Tensor) -> tuple[Tensor, Tensor]:
        gate_inputs = torch.cat([inputs, hidden_state], -1)
        forget_gate = self.keep(gate_inputs).sigmoid()
        retained_state = forget_gate * cell_state
        input_gate = self.write(gate_inputs).sigmoid()
        cell_candidate = self.news(gate_inputs).tanh()
        cell_state = retained_state + input_gate * cell_candidate
        output_gate = self.show(gate_inputs).sigmoid()
        return output_gate * cell_state.tanh(), cell_state

    def _compute_logits(
        self, word_vectors: Tensor, hidden_states: Tensor, head_vectors: Tensor, distance_classes: Tensor
    ) -> Tensor:
        features = torch.cat([word_vectors, hidden_states], -1)
        next_word_logits = self.onward(features)
        head_logits = (
            compute_pair_scores(self.query(features), head_vectors) + self.distance[distance_classes]
        )
        return torch.cat([next_word_logits, head_logits], -1)


class SpanLabeler(nn.Module):
    """Scores each label template for an arc, from the words and UPOS tags of the span that it covers.

    Args:
        input_size: The size of an encoder state.
        config: The hyperparameters.
        tag_count: The number of UPOS tags.
        template_count: The number of label templates.

    Attributes:
        tags: The UPOS embedding.
        distances: The embedding of the arc's distance class.
        inner: The projection of the span's words, which are then max-pooled.
    """

    def __init__(self, input_size: int, config: NetworkConfig, tag_count: int, template_count: int) -> None:
        super().__init__()
        size = config.graph_size
        self.tags = nn.Embedding(tag_count, size)
        self.distances = nn.Embedding(2 * config.max_distance + 1, size)
        self.dependent, self.head, self.inner = (Dense(input_size, size) for _ in range(3))
        self.hidden = Dense(4 * size, size)
        self.output = Dense(size, template_count)
        self.drop = nn.Dropout(config.head_dropout)
        for layer in (self.tags, self.distances, self.output):
            nn.init.zeros_(layer.weight)

    def forward(
        self,
        states: Tensor,
        upos_ids: Tensor,
        dependent_indices: Tensor,
        head_indices: Tensor,
        span_indices: Tensor,
        distance_classes: Tensor,
    ) -> Tensor:
        """Scores the arcs. The last four arguments come from `build_span_inputs`.

        Args:
            states: The encoder's output.
            upos_ids: int64 `[batch, max_length]`.
            dependent_indices: The flat index of each arc's dependent, int64 `[arc_count]`.
            head_indices: The flat index of each arc's head, int64 `[arc_count]`.
            span_indices: The flat indices of the words in each arc's span, int64 `[arc_count, span_size]`.
            distance_classes: int64 `[arc_count]`.

        Returns:
            The logits, float `[arc_count, template_count]`.
        """
        upos_vectors = self.tags(upos_ids)
        dependent = gather_vectors((self.dependent(states) + upos_vectors).tanh(), dependent_indices)
        head = gather_vectors((self.head(states) + upos_vectors).tanh(), head_indices)
        span = gather_vectors((self.inner(states) + upos_vectors).tanh(), span_indices).amax(1)
        hidden = self.hidden(self.drop(torch.cat([dependent, head, dependent * head, span], -1)))
        return self.output((hidden + self.distances(distance_classes)).tanh())

    def predict(
        self,
        states: Tensor,
        upos_ids: Tensor,
        dependent_indices: Tensor,
        head_indices: Tensor,
        span_indices: Tensor,
        distance_classes: Tensor,
    ) -> tuple[Tensor]:
        """Returns the logits of `forward` as a 1-tuple."""
        return (
            self.forward(states, upos_ids, dependent_indices, head_indices, span_indices, distance_classes),
        )
