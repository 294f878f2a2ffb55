"""Weight formats. To add one, write its file, list it here, and give it the device functions that `contract` names."""

from kogd_kernels.formats.contract import Matrix, WeightFormat
from kogd_kernels.formats.fp8 import FP8
from kogd_kernels.formats.sixteen_bit import SIXTEEN_BIT

FORMATS = (SIXTEEN_BIT, FP8)


def format_of(matrix: Matrix) -> WeightFormat:
    return next(candidate for candidate in FORMATS if isinstance(matrix, candidate.matrix_type))
