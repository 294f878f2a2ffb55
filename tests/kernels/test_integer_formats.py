"""The integer formats: taking a checkpoint's own codes, and quantising."""

import pytest
import torch

from kogd_kernels.formats.contract import columns_of, gather_rows, rows_of
from kogd_kernels.formats.integer import INT4, INT6, INT8, INT8_AFFINE, INTEGER_FORMATS, Coding, narrowest_format

Q4_0, Q4_K, Q5_0, Q5_K = (Coding(bits, 32, has_offsets) for bits in (4, 5) for has_offsets in (False, True))
Q6_K, Q8_0, AWQ, W8A16 = Coding(6, 16, False), Coding(8, 32, False), Coding(4, 128, True), Coding(8, 256, True)
CODINGS = (Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0, AWQ, W8A16)


def spoilt(held, *shape):
    """Every scale starts as NaN, so one that is left unwritten shows."""
    matrix = held.empty(*shape, dtype=torch.float32, device=torch.device("cpu"))
    matrix.cells.fill_(0xFF)
    return matrix


def stored_tensor(coding, *shape):
    """Codes, scales, offsets and the weights they stand for. The numbers have few digits, so nothing is rounded."""
    generator = torch.Generator().manual_seed(coding.bits)
    groups = (*shape[:-1], shape[-1] // coding.group)
    codes = torch.randint(2**coding.bits, shape, generator=generator, dtype=torch.uint8)
    scales, offsets = (torch.randint(-7, 8, groups, generator=generator) / 64 for _ in range(2))
    wide_scales, wide_offsets = (part.repeat_interleave(coding.group, -1) for part in (scales, offsets))
    if coding.has_offsets:
        return codes, scales, offsets, wide_scales * codes + wide_offsets
    return codes, scales, None, wide_scales * (codes.float() - 2 ** (coding.bits - 1))


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("codings", "expected"),
    [
        ((Q4_0, Q4_K, AWQ), INT4),
        ((Q4_K, Q5_0, Q5_K, Q6_K), INT6),
        ((Q4_0, Q5_0, Q8_0), INT8),
        ((Q8_0, Q6_K), INT8_AFFINE),
        ((W8A16,), INT8_AFFINE),
    ],
)
def test_the_narrowest_format(codings, expected):
    assert narrowest_format(*codings) is expected


def test_codings_that_no_format_holds():
    with pytest.raises(ValueError, match="multiple of 32 columns"):
        narrowest_format(Coding(4, 16, True))
    with pytest.raises(ValueError, match="cannot take"):
        spoilt(INT4, 8, 64).copy_codes_(Q6_K, *stored_tensor(Q6_K, 8, 64)[:3])


@pytest.mark.parametrize(
    ("held", "coding"),
    [(held, coding) for held in INTEGER_FORMATS for coding in CODINGS if held.matrix_type.holds(coding)],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_a_checkpoints_codes_are_kept_whole_and_in_shards(held, coding):
    codes, scales, offsets, values = stored_tensor(coding, 2, 16, 512)
    (whole := spoilt(held, 2, 16, 512)).copy_codes_(coding, codes, scales, offsets)
    assert torch.equal(whole.to(torch.float32), values)
    (shard := spoilt(held, 2, 16, 192)).cells.zero_()
    columns_of(shard, slice(160)).copy_codes_(coding, codes[..., 192:352], scales, offsets, first_column=192)
    assert torch.equal(shard.to(torch.float32), torch.nn.functional.pad(values[..., 192:352], (0, 32)))


def test_gate_and_up_rows_of_different_codings_share_cells():
    matrix, expected = spoilt(INT6, 32, 128), torch.empty(32, 128)
    for parity, coding in enumerate((Q4_K, Q6_K)):
        *parts, expected[parity::2] = stored_tensor(coding, 16, 128)
        rows_of(matrix, slice(parity, None, 2)).copy_codes_(coding, *parts)
    assert torch.equal(matrix.to(torch.float32), expected)
    rows = torch.tensor([31, 0, 9, 9])
    assert torch.equal(gather_rows(matrix, rows), expected[rows])


@pytest.mark.parametrize(("held", "bound"), [(INT4, 0.075), (INT6, 0.023), (INT8, 0.0056), (INT8_AFFINE, 0.0056)])
def test_quantising_loses_little(held, bound):
    values = noise(1040, 520)  # more than one chunk, and a last cell that is padded
    (matrix := spoilt(held, *values.shape)).copy_(values)
    assert (matrix.to(torch.float32) - values).norm() < bound * values.norm()


def test_int4_beats_rounding_between_the_extremes():
    groups = noise(2048, 32)
    (matrix := spoilt(INT4, 1024, 64)).copy_(groups.view(1024, 64))
    low, high = groups.aminmax(dim=1, keepdim=True)
    plain = ((groups - low) / (high - low) * 15).round() * (high - low) / 15 + low
    assert (matrix.to(torch.float32).view_as(groups) - groups).norm() < 0.95 * (plain - groups).norm()


@pytest.mark.parametrize("held", INTEGER_FORMATS, ids=lambda held: held.name)
@pytest.mark.parametrize("value", [0.0, -0.37, 1e-12])
def test_groups_of_equal_weights(held, value):
    (matrix := spoilt(held, 8, 64)).copy_(values := torch.full((8, 64), value))
    torch.testing.assert_close(matrix.to(torch.float32), values, rtol=1e-3, atol=1e-7)
