"""What a runner needs of either kind of model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .channel import Channel
    from .spec import Spec
    from .tensors import Array, Buffer


class Model:
    inputs: list[Spec]
    optional_inputs: list[Spec]
    outputs: list[Spec]
    # Triton's configuration, once the model has completed it. A plain file has none.
    config: dict[str, Any] | None = None
    has_finalize = False

    def run(self, inputs: list[Array | None], channel: Channel, buffer: Buffer) -> list[Array]:
        """Returns every output, with its declared type."""
        raise NotImplementedError

    def finalize(self) -> None:
        pass
