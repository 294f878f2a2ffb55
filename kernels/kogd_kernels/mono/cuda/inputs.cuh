// What a matrix's input can be. lone_inputs.cuh and many_inputs.cuh bring each kind from the other blocks.
#pragma once
#include "roles.cuh"

// What a lane knows of its row's input beyond the values themselves.
struct InputScale {
  float squares = 0;  // summed over this warp's share of all spans so far
  float unit = 1;     // what the held values were divided by
};

// Elements that their writers have already narrowed and put in order. Each row has SIZE of them.
template <int SIZE, bool IS_OF_EXPERTS = false> struct Packed {
  static constexpr bool IS_NORMED = false;
  u32* words;
  OperandTag tag;

  // A matrix has the columns of all rows' experts, and a row only those of its own. Negative for the others.
  template <class Shape> static DEVICE int column_in_row(const Worker<Shape>& worker, int row, u32 column) {
    if constexpr (Shape::IS_LONE || !IS_OF_EXPERTS) return column;
    int place = worker.scratch.expert_places[worker.scratch.experts[column / MLP_SIZE]][row];
    return (place - 1) * MLP_SIZE + int(column % MLP_SIZE);
  }

  template <class Shape> DEVICE void send(int row, int column, float first, float second) const {
    u32 word = LayerFormat::input_word(column);
    // Many rows go straight into registers. Four lanes' first 16 bytes then lie together, as do their second.
    if constexpr (!Shape::IS_LONE) word = (word & ~28) | (word & 4) << 2 | (word & 24) >> 1;
    post(words + row * (SIZE / 2) + word, tag.on(first, second));
  }
};

using Attended = Packed<QUERY_SIZE>;
using Recalled = Packed<DELTA_VALUES_SIZE>;
using Gated = Packed<GATED_SIZE, (EXPERTS > 0)>;

// The residual stream, through RMSNorm. The gain is applied on arrival; the division by the root mean square commutes
// with the product, and follows it, unless the stream has been divided already.
template <bool DIVIDES> struct Gained {
  static constexpr bool IS_NORMED = DIVIDES;
  Mailbox mailbox;
  const Element* gain;
};

using Normed = Gained<true>;

// A residual stream can be too large or too small for fp16 until it is normed, so each warp rescales its part. Takes
// that part's sum of squares, and gives the factor.
template <class Format, int SPAN> DEVICE float rescale(InputScale& scale, float squares) {
  scale.squares += squares;
  if constexpr (!Format::IS_HALF) return 1;
  float mean_square = squares * (float(WARPS) / SPAN) + NORM_EPSILON, shrink = fast_inverse_root(mean_square);
  scale.unit = mean_square * shrink;
  return shrink;
}

// The barrier at which the warps' partial results meet. Gives the side of the scratch buffers that holds them.
DEVICE int meet(AnyWorker& worker) {
  worker.sync();
  worker.counters.sums_side ^= 1;
  return worker.counters.sums_side ^ 1;
}

template <class Shape> DEVICE int meet_with_squares(Worker<Shape>& worker, InputScale scale) {
  if (worker.lane % 4 == 0 && worker.lane / 4 < Shape::ROWS)
    worker.scratch.partial_squares[worker.counters.sums_side][worker.lane / 4][worker.warp] = scale.squares;
  return meet(worker);
}

template <int COLUMNS, class Shape> DEVICE float inverse_root_of_squares(Worker<Shape>& worker, int side, int row) {
  float squares = sum_of<WARPS>([&](int warp) { return worker.scratch.partial_squares[side][row][warp]; });
  return fast_inverse_root(squares * (1.f / COLUMNS) + NORM_EPSILON);
}
