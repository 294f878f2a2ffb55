"""How FP8 (e4m3) weights are stored.

A matrix is a grid of cells, each 8 rows by 64 columns: 512 codes, row by row, then a float32 scale for its even rows
and one for its odd rows, then padding. A run of cells is contiguous and carries its own scales, so a kernel fetches
both with one copy however short the rows are. Two scales, because gate and up rows alternate and come from different
tensors. A checkpoint's larger blocks are repeated onto the cells, which loses nothing.
"""

from dataclasses import dataclass

import torch
from torch.nn import functional

CELL_OUTPUTS = 8
CELL_COLUMNS = 64
CELL_CODE_BYTES = CELL_OUTPUTS * CELL_COLUMNS
CELL_BYTES = CELL_CODE_BYTES + 16

_LARGEST_CODE = torch.finfo(torch.float8_e4m3fn).max


@dataclass(frozen=True)
class Fp8Matrix:
    """Stands for a tensor `[..., outputs, columns]`, or for every other row of one."""

    cells: torch.Tensor  # uint8 `[..., outputs / 8, columns / 64, CELL_BYTES]`, with the columns padded by zeros
    columns: int
    parities: range = range(2)  # which of the alternating rows this view holds

    @classmethod
    def empty(cls, *shape: int, device: torch.device) -> "Fp8Matrix":
        *stack, outputs, columns = shape
        cells = (*stack, outputs // CELL_OUTPUTS, -(-columns // CELL_COLUMNS), CELL_BYTES)
        return cls(torch.empty(cells, dtype=torch.uint8, device=device), columns)

    @property
    def shape(self) -> torch.Size:
        *stack, tiles, _, _ = self.cells.shape
        return torch.Size([*stack, tiles * CELL_OUTPUTS // 2 * len(self.parities), self.columns])

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes // 2 * len(self.parities)

    def __getitem__(self, index: int) -> "Fp8Matrix":
        """One matrix of a stack."""
        return Fp8Matrix(self.cells[index], self.columns, self.parities)

    def rows(self, rows: slice) -> "Fp8Matrix":
        """A view of a run of whole cells, or of the even or the odd rows of one."""
        start, stop, step = rows.indices(self.shape[-2])
        parity = start % CELL_OUTPUTS
        if len(self.parities) != 2 or step > 2 or parity >= step or stop % CELL_OUTPUTS:
            raise ValueError(f"FP8 cells cannot be cut at {rows}")
        cells = self.cells[..., start // CELL_OUTPUTS : stop // CELL_OUTPUTS, :, :]
        return Fp8Matrix(cells, self.columns, range(2) if step == 1 else range(parity, parity + 1))

    def column_run(self, columns: slice) -> "Fp8Matrix":
        """A view from a cell's edge on. Writing to it zeroes the rest of its last cell."""
        start, stop, step = columns.indices(self.columns)
        if step != 1 or start % CELL_COLUMNS:
            raise ValueError(f"FP8 cells cannot be cut at {columns}")
        cells = self.cells[..., start // CELL_COLUMNS : -(-stop // CELL_COLUMNS), :]
        return Fp8Matrix(cells, stop - start, self.parities)

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        """The values, as a plain tensor."""
        codes, scales = self._views()
        # PyTorch widens FP8 one value at a time on a CPU, and mps has no such type. The sign, exponent and fraction
        # moved to a float16's places give exactly 1/256 of each finite code's value.
        bits = codes.view(torch.int8).to(torch.int16, memory_format=torch.contiguous_format)
        values = bits.bitwise_left_shift_(7).bitwise_and_(~0x4000).view(torch.float16).float().mul_(scales * 256)
        return values.reshape(*self.shape[:-1], -1)[..., : self.columns].to(dtype)

    def copy_(self, values: torch.Tensor) -> None:
        """Quantises: each scale is set so that the largest of its weights gets the largest code."""
        codes, scales = self._views()
        device = "cpu" if self.cells.is_mps else self.cells.device
        grouped = self._padded(values.to(device)).reshape(codes.shape)
        new_scales = grouped.abs().amax(dim=(-4, -1), keepdim=True).float().clamp(min=1e-30) / _LARGEST_CODE
        scales.copy_(new_scales)
        codes.copy_((grouped / new_scales).to(torch.float8_e4m3fn).view(torch.uint8))

    def copy_codes_(self, given_codes: torch.Tensor, row_scales: torch.Tensor) -> None:
        """Takes e4m3 codes `[outputs, columns]` and scales `[outputs, cells]`, which are equal within each cell."""
        codes, scales = self._views()
        device, (_, rows, parities, _, _) = self.cells.device, codes.shape
        codes.copy_(self._padded(given_codes.view(torch.uint8).to(device)).reshape(codes.shape))
        scales.copy_(row_scales[:: rows * parities, None, None, :, None].to(device))

    def _views(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Codes as `[..., tiles, 4, parities, cells, 64]`, which is the matrix's own order, and scales to match."""
        held = slice(self.parities.start, self.parities.stop)
        codes = self.cells[..., :CELL_CODE_BYTES].view(*self.cells.shape[:-1], CELL_OUTPUTS // 2, 2, CELL_COLUMNS)
        scales = self.cells[..., CELL_CODE_BYTES:].view(torch.float32)[..., None, held, None]
        return codes[..., held, :].movedim(-4, -2), scales.movedim(-4, -2)

    def _padded(self, matrix: torch.Tensor) -> torch.Tensor:
        return functional.pad(matrix, (0, -self.columns % CELL_COLUMNS))


Matrix = torch.Tensor | Fp8Matrix


def storage(matrix: Matrix) -> torch.Tensor:
    return matrix.cells if isinstance(matrix, Fp8Matrix) else matrix


def rows_of(matrix: Matrix, rows: slice) -> Matrix:
    return matrix.rows(rows) if isinstance(matrix, Fp8Matrix) else matrix[..., rows, :]


def columns_of(matrix: Matrix, columns: slice) -> Matrix:
    return matrix.column_run(columns) if isinstance(matrix, Fp8Matrix) else matrix[..., columns]


def scales_by_row(block_scales: torch.Tensor, block: tuple[int, int], rows: range, columns: range) -> torch.Tensor:
    """`[rows, cells]`, for a part of a matrix that has one scale for each block, whose sides are whole cells."""
    block_rows = torch.arange(rows.start, rows.stop) // block[0]
    return block_scales[block_rows[:, None], torch.arange(columns.start, columns.stop, CELL_COLUMNS) // block[1]]
