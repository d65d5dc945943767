"""Fetches the files of a pretrained encoder from a local directory or the Hugging Face Hub."""

from pathlib import Path
from typing import NamedTuple

from combo_beam.corpus.errors import as_usage_error
from combo_beam.training.recipe import VectorsRecipe


class EncoderFile(NamedTuple):
    """A file of a pretrained encoder on this machine."""

    path: Path
    revision: str | None
    """The commit hash that the Hub served, which a bundle can pin. It is None for a local directory."""


def fetch_encoder_file(recipe: VectorsRecipe, file_name: str) -> EncoderFile:
    """Returns a file of an encoder, downloading it into the Hugging Face cache if necessary.

    Args:
        recipe: Its `encoder` is a local directory or a Hub repository, and its `revision` selects the commit.
        file_name: The name of a file at the top level of the directory or repository.

    Raises:
        UsageError: The file is not in a local directory and cannot be downloaded.
    """
    from huggingface_hub import hf_hub_download

    local_path = Path(recipe.encoder) / file_name
    if local_path.is_file():
        return EncoderFile(local_path, revision=None)
    with as_usage_error(f"cannot fetch {file_name} of encoder {recipe.encoder}"):
        cached_path = Path(hf_hub_download(recipe.encoder, file_name, revision=recipe.revision))
    # The cache names each snapshot directory after its commit hash.
    return EncoderFile(cached_path, revision=cached_path.parent.name)
