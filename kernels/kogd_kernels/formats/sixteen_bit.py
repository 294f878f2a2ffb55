"""Unquantised weights: a plain row-major tensor in the model's type, which cuBLAS can read too."""

import torch

from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS, WeightFormat

SIXTEEN_BIT = WeightFormat("sixteen_bit", torch.Tensor, bits=16, cell_bytes=2 * CELL_OUTPUTS * CELL_COLUMNS, row_unit=1)
