// The kinds of matmul input. single_row_inputs.cuh and multi_row_inputs.cuh receive them from the other blocks.
#pragma once
#include "ops/formats.cuh"
#include "runtime/roles.cuh"

template <class Format> using OperandTag = PairTag<Format::IS_HALF>;

// The scaling state that a thread keeps for its row's input.
struct InputScale {
  float squares = 0;  // summed over this warp's share of all spans so far
  float unit = 1;     // what the loaded values were divided by
};

// Activations that the senders have already rounded to 16 bits and ordered for a weight Format. Each row has SIZE.
template <class Format, int SIZE, bool IS_MOE = false> struct Packed {
  static constexpr bool IS_NORMED = false, HAS_FIXED_UNIT = true;  // all spans have the same `InputScale::unit`
  u32* words;
  OperandTag<Format> tag;

  // An MoE matrix has the columns of all rows' experts, and a row only those of its own. Negative for the others.
  template <class Shape> static DEVICE int column_in_row(const Consumer<Shape>& consumer, int row, u32 column) {
    if constexpr (Shape::ONE_ROW || !IS_MOE) return column;
    int slot = consumer.scratch.expert_slots[consumer.scratch.experts[column / MLP_SIZE]][row];
    return (slot - 1) * MLP_SIZE + int(column % MLP_SIZE);
  }

  template <class Shape> DEVICE void send(int row, int column, float first, float second, bool sends = true) const {
    u32 word = Format::input_word(column);
    // Multi-row inputs go straight into registers, so four lanes' first 16 bytes lie together, as do their second.
    if constexpr (!Shape::ONE_ROW) word = (word & ~28) | (word & 4) << 2 | (word & 24) >> 1;
    store_relaxed_if(sends, words + u32(row * (SIZE / 2) + word), tag.on(first, second));
  }
};

using Attended = Packed<OutputFormat, QUERY_SIZE>;
using DeltaOutputs = Packed<DeltaOutputFormat, DELTA_VALUES_SIZE>;
using Gated = Packed<DownFormat, GATED_SIZE, (EXPERTS > 0)>;

// The residual stream, through RMSNorm. The gain is applied on arrival. The division by the RMS commutes with the
// matmul, so it comes afterwards, unless DIVIDES is false because the senders have done it.
template <bool DIVIDES> struct ResidualInput {
  static constexpr bool IS_NORMED = DIVIDES, HAS_FIXED_UNIT = false;
  Mailbox mailbox;
  const Element* gain;
};

using Normed = ResidualInput<true>;

// Before RMSNorm, the residual stream can be too large or too small for fp16, so each warp rescales its own columns.
// Takes their sum of squares, and returns the factor.
template <class Format, int SPAN> DEVICE float rescale(InputScale& scale, float squares) {
  scale.squares += squares;
  if constexpr (!Format::IS_HALF) return 1;
  float mean_square = squares * (float(WARPS) / SPAN) + NORM_EPSILON, shrink = fast_rsqrt(mean_square);
  scale.unit = mean_square * shrink;
  return shrink;
}

// Waits for all warps' partial sums. Returns the side of the double-buffered scratch that holds them.
DEVICE int sync_partials(AnyConsumer& consumer) {
  consumer.sync();
  consumer.counters.sums_side ^= 1;
  return consumer.counters.sums_side ^ 1;
}

template <class Shape> DEVICE int sync_with_squares(Consumer<Shape>& consumer, InputScale scale) {
  if (consumer.lane % 4 == 0 && consumer.lane / 4 < Shape::ROWS)
    consumer.scratch.partial_squares[consumer.counters.sums_side][consumer.lane / 4][consumer.warp] = scale.squares;
  return sync_partials(consumer);
}

template <int COLUMNS, class Shape> DEVICE float inverse_rms_of(Consumer<Shape>& consumer, int side, int row) {
  float squares = sum_of<WARPS>([&](int warp) { return consumer.scratch.partial_squares[side][row][warp]; });
  return fast_rsqrt(squares * (1.f / COLUMNS) + NORM_EPSILON);
}
