// Brings a matrix's input from the other blocks into shared memory.
//
// A warp fetches only the segments that it will multiply, so warps do not wait for each other here. An input's
// `receive` takes up to SPAN columns of every row, from `first_column` on, of a vector that is COLUMNS wide. Zeros
// follow them up to column HELD, so that the products need not ask where the input ends.
#pragma once
#include "roles.cuh"

// What a warp knows of one row's input beyond the values themselves.
struct InputScale {
  float squares = 0;  // summed over this warp's share of all spans so far
  float unit = 1;     // what the held values were divided by
};

// How a warp's loads cover its segments, when a lane's 16 bytes hold LANE_COLUMNS columns.
template <class Shape, int COLUMNS, int SPAN, int HELD, int LANE_COLUMNS> struct SpanLoads {
  static constexpr int SEGMENT_LANES = SEGMENT_COLUMNS / LANE_COLUMNS, LOAD_COLUMNS = WORKER_THREADS * LANE_COLUMNS;
  static constexpr int LOADS = divide_up(SPAN, LOAD_COLUMNS), STORES = divide_up(HELD, LOAD_COLUMNS);
  static_assert(STORES * LOAD_COLUMNS <= Shape::INPUT_COLUMNS);
  int lane_column, width;

  DEVICE SpanLoads(const Worker<Shape>& worker, int first_column) {
    u32 lane = worker.lane;
    lane_column =
        lane / SEGMENT_LANES * SWEEP_COLUMNS + worker.warp * SEGMENT_COLUMNS + lane % SEGMENT_LANES * LANE_COLUMNS;
    width = SPAN == COLUMNS ? SPAN : lesser(SPAN, COLUMNS - first_column);
  }
  DEVICE int column(int load) const { return load * LOAD_COLUMNS + lane_column; }
  DEVICE bool is_inside(int load) const {
    return (SPAN == COLUMNS && (load + 1) * LOAD_COLUMNS <= SPAN) || column(load) < width;
  }
};

// Elements that their writers have already narrowed and put in order.
struct Packed {
  static constexpr bool IS_NORMED = false;
  PairMailbox mailbox;

  DEVICE void send(int column, float first, float second) const {
    mailbox.send(LayerFormat::input_word(column), first, second);
  }

  template <class Format, int COLUMNS, int SPAN, int HELD, class Shape>
  DEVICE void receive(Worker<Shape>& worker, int first_column, InputScale (&scales)[Shape::ROWS]) const {
    using Loads = SpanLoads<Shape, COLUMNS, SPAN, HELD, 8>;
    constexpr int ROWS = Shape::ROWS, LOADS = Loads::LOADS;
    Loads loads(worker, first_column);
    Inbox<uint4, ROWS * LOADS, PairTag> inbox{mailbox.tag};
#pragma unroll
    for (int index = 0; index < ROWS * LOADS; index++) {
      int row = index / LOADS, load = index % LOADS;
      inbox.expect(index, mailbox.words + u32(row * COLUMNS + first_column + loads.column(load)) / 2,
                   loads.is_inside(load));
    }
    await(worker.watchdog, inbox);

#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      scales[row].unit = PairTag::UNIT;
#pragma unroll
      for (int load = 0; load < Loads::STORES; load++) {
        uint4 words = load < LOADS ? inbox.words[row * LOADS + load] : uint4{};
        constexpr u32 VALUE = ~PairTag::MASK;
        *(uint4*)&worker.scratch.inputs[row][loads.column(load)] = {words.x & VALUE, words.y & VALUE, words.z & VALUE,
                                                                    words.w & VALUE};
      }
    }
    sync_warp();
  }
};

// The residual stream, through RMSNorm. The gain is applied here; the division by the root mean square commutes with
// the product, and follows it, unless the stream has been divided already.
template <bool DIVIDES> struct Gained {
  static constexpr bool IS_NORMED = DIVIDES;
  Mailbox mailbox;
  const Element* gain;

  template <class Format, int COLUMNS, int SPAN, int HELD, class Shape>
  DEVICE void receive(Worker<Shape>& worker, int first_column, InputScale (&scales)[Shape::ROWS]) const {
    using Loads = SpanLoads<Shape, COLUMNS, SPAN, HELD, 4>;
    constexpr int ROWS = Shape::ROWS, LOADS = Loads::LOADS;
    Loads loads(worker, first_column);
    Inbox<uint4, ROWS * LOADS> inbox{mailbox.tag};
    uint2 gains[LOADS];
#pragma unroll
    for (int load = 0; load < LOADS; load++) {
      int column = first_column + loads.column(load);
      gains[load] = load_four_elements(gain + (loads.is_inside(load) ? column : 0));
#pragma unroll
      for (int row = 0; row < ROWS; row++)
        inbox.expect(row * LOADS + load, mailbox.words + row * COLUMNS + column, loads.is_inside(load));
    }
    await(worker.watchdog, inbox);

#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      float4 values[LOADS];
#pragma unroll
      for (int load = 0; load < LOADS; load++) {
        uint4 words = inbox.words[row * LOADS + load];
        values[load] = {untagged(words.x), untagged(words.y), untagged(words.z), untagged(words.w)};
      }
      float squares = sum_lanes(sum_of<LOADS>([&](int load) {
        float4 four = values[load];
        return (four.x * four.x + four.y * four.y) + (four.z * four.z + four.w * four.w);
      }));
      scales[row].squares += squares;
      // A residual stream can be too large or too small for fp16 until it is normed, so each warp rescales its part.
      float mean_square = squares * (float(WARPS) / SPAN) + NORM_EPSILON, shrink = 1;
      if constexpr (Format::IS_HALF) shrink = fast_inverse_root(mean_square), scales[row].unit = mean_square * shrink;
#pragma unroll
      for (int load = 0; load < Loads::STORES; load++) {
        float4 four = {};
        if (load < LOADS)
          four = {values[load].x * shrink * widen(gains[load].x), values[load].y * shrink * widen(gains[load].x >> 16),
                  values[load].z * shrink * widen(gains[load].y), values[load].w * shrink * widen(gains[load].y >> 16)};
        u32* target =
            (u32*)worker.scratch.inputs[row] + load * Loads::LOAD_COLUMNS / 2 + Format::input_word(loads.lane_column);
        target[0] = narrow_pair<Format::IS_HALF>(four.x, four.y),
        target[Format::input_word(2)] = narrow_pair<Format::IS_HALF>(four.z, four.w);
      }
    }
    sync_warp();
  }
};

using Normed = Gained<true>;

// The barrier at which the warps' partial results meet. Gives the side of the scratch buffers that holds them.
template <class Shape> DEVICE int meet(Worker<Shape>& worker) {
  worker.sync();
  worker.sums_side ^= 1;
  return worker.sums_side ^ 1;
}

template <class Shape> DEVICE int meet_with_squares(Worker<Shape>& worker, const InputScale (&scales)[Shape::ROWS]) {
#pragma unroll
  for (int row = 0; row < Shape::ROWS; row++)
    if (worker.lane == 0) worker.scratch.partial_squares[worker.sums_side][row][worker.warp] = scales[row].squares;
  return meet(worker);
}

template <int COLUMNS, class Shape> DEVICE float inverse_root_of_squares(Worker<Shape>& worker, int side, int row) {
  float squares = sum_of<WARPS>([&](int warp) { return worker.scratch.partial_squares[side][row][warp]; });
  return fast_inverse_root(squares * (1.f / COLUMNS) + NORM_EPSILON);
}
