"""FP8 (e4m3) weights. A cell holds 512 codes, row by row, then a float32 scale for its even rows and one for its odd
rows, then padding. There are two scales because gate and up rows alternate, and come from different tensors. The scales
of a checkpoint's larger blocks are repeated onto the cells, which loses nothing."""

import torch
from torch.nn import functional

from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS, QuantisedMatrix, WeightFormat

CELL_CODE_BYTES = CELL_OUTPUTS * CELL_COLUMNS
_LARGEST_CODE = torch.finfo(torch.float8_e4m3fn).max


class Fp8Matrix(QuantisedMatrix):
    def to(self, dtype: torch.dtype) -> torch.Tensor:
        codes, scales = self._views()
        # PyTorch converts FP8 one value at a time on a CPU, and mps has no such type. The sign, exponent and fraction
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


FP8 = WeightFormat("fp8", Fp8Matrix, bits=8, cell_bytes=CELL_CODE_BYTES + 16)


def scales_by_row(block_scales: torch.Tensor, block: tuple[int, int], rows: range, columns: range) -> torch.Tensor:
    """`[rows, cells]`, for a shard of a matrix that has one scale for each block of whole cells."""
    block_rows = torch.arange(rows.start, rows.stop) // block[0]
    return block_scales[block_rows[:, None], torch.arange(columns.start, columns.stop, CELL_COLUMNS) // block[1]]
