"""The Beam pipeline. Beam is imported only when a name in `__all__` is first used."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from combo_beam.pipeline.model_handler import ComboModelHandler
    from combo_beam.pipeline.transforms import Annotate, DeadLetter

__all__ = ["Annotate", "ComboModelHandler", "DeadLetter"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'combo_beam.pipeline' has no attribute {name!r}")
    from combo_beam.pipeline import model_handler, transforms

    return getattr(model_handler if name == "ComboModelHandler" else transforms, name)
