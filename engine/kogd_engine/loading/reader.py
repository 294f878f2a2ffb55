"""What a checkpoint reader provides: the config, and named tensors in the format in which they are stored."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from kogd_engine.models.family import TensorMapping
from kogd_kernels.formats.contract import WeightFormat


class StoredTensor(NamedTuple):
    path: Path
    dtype: str  # as the file names it
    shape: list[int]
    format: WeightFormat | None  # `SIXTEEN_BIT` for unquantised floats of any width; None if it cannot be read


class CheckpointReader(Protocol):
    """Config keys and tensor names are spelt as transformers spells them, whatever the container calls them."""

    config_path: Path
    supported_forms: str  # completes the advice "Use the config and the weights of one model, ..."

    def read_config(self) -> dict[str, Any]: ...

    def stored_format(self) -> WeightFormat:
        """The format of the layers' projections. Raises a `ValueError` that names an unsupported one."""

    def read_headers(self) -> dict[str, StoredTensor]: ...

    def scale_shapes(self, name: str, shape: list[int]) -> dict[str, list[int]]:
        """The other tensors that must come with a quantised one."""

    def copy_tensors(self, mappings: Mapping[str, TensorMapping]) -> Iterator[str]:
        """Fills each mapping's slices, reading no more than they need, and yields each name when it is done."""
