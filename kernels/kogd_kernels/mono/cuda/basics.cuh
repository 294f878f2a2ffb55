// The shape of a block, a slice of the grid, and small arithmetic.
#pragma once
#include "ptx.cuh"

// Eight warps of workers compute. One more warp, the loader, streams weights and pages to them.
// Three others are launched only to give their registers to the workers, which would spill without them.
constexpr int LANES = 32, WARPS = 8, WORKER_THREADS = WARPS * LANES;
constexpr int WORKER_REGISTERS = 224, LOADER_REGISTERS = 56;
static_assert(BLOCK_THREADS == WORKER_THREADS + 4 * LANES);

constexpr float LOG2_E = 1.44269504f;
DEVICE float minus_infinity() { return float_of(0xff800000); }

template <class Number> DEVICE constexpr Number lesser(Number a, Number b) { return a < b ? a : b; }
template <class Number> DEVICE constexpr Number greater(Number a, Number b) { return a > b ? a : b; }
DEVICE constexpr int divide_up(int top, int bottom) { return (top + bottom - 1) / bottom; }

// Bits that, as an unsigned number, are in the floats' order.
DEVICE u32 ordered_bits(float value) { return bits_of(value) >> 31 ? ~bits_of(value) : bits_of(value) | 1u << 31; }
DEVICE float from_ordered_bits(u32 bits) { return float_of(bits >> 31 ? bits ^ 1u << 31 : ~bits); }

DEVICE float sigmoid(float value) { return fast_divide(1, 1 + fast_exp2(-LOG2_E * value)); }
DEVICE float dot(float4 a, float4 b) { return (a.x * b.x + a.y * b.y) + (a.z * b.z + a.w * b.w); }
DEVICE float4 scaled(float4 four, float by) { return {four.x * by, four.y * by, four.z * by, four.w * by}; }

// A bijective hash, the same as the engine's.
DEVICE u32 scramble(u32 word) {
  word = ((word >> 16) ^ word) * 0x45d9f3b;
  word = ((word >> 16) ^ word) * 0x45d9f3b;
  return (word >> 16) ^ word;
}

DEVICE u32 word_of(uint4 four, int index) {
  return index == 0 ? four.x : index == 1 ? four.y : index == 2 ? four.z : four.w;
}

struct Range {
  int begin, end;
};

// The blocks that share an operation, and this block's place among them. A grid may hold several equal slices.
template <int BLOCK_COUNT, int SLICE_COUNT = 1> struct Slice {
  static constexpr int BLOCKS = BLOCK_COUNT, SLICES = SLICE_COUNT;
  int index, number;

  static DEVICE Slice of_block(u32 block) {
    return SLICES == 1 ? Slice{int(block), 0} : Slice{int(block % BLOCKS), int(block / BLOCKS)};
  }
  DEVICE int index_in_grid() const { return number * BLOCKS + index; }

  // This block's even share of `total` items, in whole units.
  DEVICE Range share(int total, int unit = 1) const {
    u32 units = total / unit;
    return {int(units * index / BLOCKS) * unit, int(units * (index + 1) / BLOCKS) * unit};
  }
  static DEVICE constexpr int largest_share(int total, int unit = 1) { return divide_up(total / unit, BLOCKS) * unit; }
};

// Adds `item(0)` to `item(COUNT - 1)` as a tree, which is a shorter chain than a loop's.
template <int COUNT, int FIRST = 0, class Item> DEVICE float sum_of(Item item) {
  if constexpr (COUNT == 1)
    return item(FIRST);
  else
    return sum_of<COUNT / 2, FIRST>(item) + sum_of<COUNT - COUNT / 2, FIRST + COUNT / 2>(item);
}

// Combine the lanes whose numbers differ only in the bits from FIRST up to, but without, END.
template <int FIRST = 1, int END = LANES> DEVICE float sum_lanes(float value) {
#pragma unroll
  for (int mask = FIRST; mask < END; mask *= 2) value += from_lane_xor(value, mask);
  return value;
}

template <int FIRST = 1, int END = LANES> DEVICE float max_lanes(float value) {
#pragma unroll
  for (int mask = FIRST; mask < END; mask *= 2) value = fmaxf(value, from_lane_xor(value, mask));
  return value;
}
