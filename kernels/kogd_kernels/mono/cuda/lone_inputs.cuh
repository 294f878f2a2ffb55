// Brings a lone row's input into shared memory.
//
// A warp fetches only the segments that it will multiply, so warps do not wait for each other here. `hold` takes up to
// SPAN columns, from `first_column` on, of a vector that is COLUMNS wide. Zeros follow them up to column HELD, so that
// the products need not ask where the input ends.
#pragma once
#include "inputs.cuh"

// How a warp's loads cover its segments, when a lane's 16 bytes hold LANE_COLUMNS columns.
template <int COLUMNS, int SPAN, int HELD, int LANE_COLUMNS> struct SpanLoads {
  static constexpr int SEGMENT_LANES = SEGMENT_COLUMNS / LANE_COLUMNS, LOAD_COLUMNS = WORKER_THREADS * LANE_COLUMNS;
  static constexpr int LOADS = divide_up(SPAN, LOAD_COLUMNS), STORES = divide_up(HELD, LOAD_COLUMNS);
  static_assert(STORES * LOAD_COLUMNS <= Lone::INPUT_COLUMNS);
  int lane_column, width;

  DEVICE SpanLoads(const AnyWorker& worker, int first_column) {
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

template <class Format, int COLUMNS, int SPAN, int HELD, int SIZE, bool IS_OF_EXPERTS>
DEVICE void hold(Worker<Lone>& worker, Packed<SIZE, IS_OF_EXPERTS> input, int first_column, InputScale& scale) {
  using Loads = SpanLoads<COLUMNS, SPAN, HELD, 8>;
  Loads loads(worker, first_column);
  Inbox<uint4, Loads::LOADS, OperandTag> inbox{input.tag};
#pragma unroll
  for (int load = 0; load < Loads::LOADS; load++)
    inbox.expect(load, input.words + u32(first_column + loads.column(load)) / 2, loads.is_inside(load));
  await(worker.watchdog, inbox);

  scale.unit = OperandTag::UNIT;
#pragma unroll
  for (int load = 0; load < Loads::STORES; load++)
    *(uint4*)&worker.scratch.inputs[loads.column(load)] =
        load < Loads::LOADS ? OperandTag::removed_from(inbox.words[load]) : uint4{};
  sync_warp();
}

template <class Format, int COLUMNS, int SPAN, int HELD, bool DIVIDES>
DEVICE void hold(Worker<Lone>& worker, Gained<DIVIDES> input, int first_column, InputScale& scale) {
  using Loads = SpanLoads<COLUMNS, SPAN, HELD, 4>;
  constexpr int LOADS = Loads::LOADS;
  Loads loads(worker, first_column);
  Inbox<uint4, LOADS> inbox{input.mailbox.tag};
  uint2 gains[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    int column = first_column + loads.column(load);
    gains[load] = load_four_elements(input.gain + (loads.is_inside(load) ? column : 0));
    inbox.expect(load, input.mailbox.words + column, loads.is_inside(load));
  }
  await(worker.watchdog, inbox);

  float4 values[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) values[load] = untagged(inbox.words[load]);
  float squares = sum_of<LOADS>([&](int load) { return dot(values[load], values[load]); });
  float shrink = rescale<Format, SPAN>(scale, sum_lanes(squares));
#pragma unroll
  for (int load = 0; load < Loads::STORES; load++) {
    float4 four = {};
    if (load < LOADS)
      four = {values[load].x * shrink * widen(gains[load].x), values[load].y * shrink * widen(gains[load].x >> 16),
              values[load].z * shrink * widen(gains[load].y), values[load].w * shrink * widen(gains[load].y >> 16)};
    u32* target = (u32*)worker.scratch.inputs + load * Loads::LOAD_COLUMNS / 2 + Format::input_word(loads.lane_column);
    target[0] = narrow_pair<Format::IS_HALF>(four.x, four.y),
    target[Format::input_word(2)] = narrow_pair<Format::IS_HALF>(four.z, four.w);
  }
  sync_warp();
}
