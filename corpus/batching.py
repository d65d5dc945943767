"""Groups a stream of items into batches of approximately equal weight."""

from collections.abc import Callable, Iterable, Iterator

from combo_beam.corpus.errors import CorruptInputError


def batch_by_weight[Item](
    items: Iterable[Item], get_weight: Callable[[Item], float], limit: float
) -> Iterator[list[Item]]:
    """Yields consecutive batches, each of which ends with the item that brings its weight to `limit`.

    Args:
        items: The stream. If it raises `CorruptInputError`, the items before that are yielded first.
        get_weight: Returns the weight of an item.
        limit: The minimum total weight of every batch but the last.
    """
    batch: list[Item] = []
    weight = 0.0
    try:
        for item in items:
            batch.append(item)
            weight += get_weight(item)
            if weight >= limit:
                yield batch
                batch = []
                weight = 0.0
    except CorruptInputError:
        yield batch
        raise
    if batch:
        yield batch
