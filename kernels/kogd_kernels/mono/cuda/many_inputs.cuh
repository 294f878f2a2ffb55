// Brings many rows' inputs, at 16 bits, straight into the registers from which the tensor cores take them.
//
// Four lanes hold one row's part of a segment. The lanes of a row that the pass does not use load nothing, so the
// traffic grows with the rows in use. `fetch` takes one stage's columns; past `span.end` it gives zeros.
#pragma once
#include "inputs.cuh"

template <int SEGMENTS> using Operands = uint4[SEGMENTS][2];

DEVICE int segment_column(const AnyWorker& worker, int segment) {
  return segment * SWEEP_COLUMNS + worker.warp * SEGMENT_COLUMNS;
}

template <class Format, class Shape, int SEGMENTS, int SIZE, bool IS_OF_EXPERTS>
DEVICE void fetch(Worker<Shape>& worker, Packed<SIZE, IS_OF_EXPERTS> input, Range span, InputScale& scale,
                  Operands<SEGMENTS>& operands) {
  int row = worker.lane / 4;
  bool is_used = row < worker.row_count();
  Inbox<uint4, 2 * SEGMENTS, OperandTag> inbox{input.tag};
#pragma unroll
  for (int segment = 0; segment < SEGMENTS; segment++) {
    int column = span.begin + segment_column(worker, segment);
    column = is_used && column < span.end ? input.column_in_row(worker, row, column) : -1;
#pragma unroll
    for (int half = 0; half < 2; half++)
      inbox.expect(2 * segment + half, input.words + ((row * SIZE + column) >> 1) + half * 16 + worker.lane % 4 * 4,
                   column >= 0);
  }
  // The writers finish together, so once the first span is there, so are the others.
  if (span.begin == 0) pause_before_polling();
  await_at_once(worker.watchdog, inbox);

  scale.unit = OperandTag::UNIT;
#pragma unroll
  for (int load = 0; load < 2 * SEGMENTS; load++)
    operands[load / 2][load % 2] = OperandTag::removed_from(inbox.words[load]);
}

template <class Format, class Shape, int SEGMENTS, bool DIVIDES>
DEVICE void fetch(Worker<Shape>& worker, Gained<DIVIDES> input, Range span, InputScale& scale,
                  Operands<SEGMENTS>& operands) {
  constexpr int LOADS = 2 * SEGMENTS;
  int row = worker.lane / 4;
  bool is_used = row < worker.row_count();
  Inbox<uint4, LOADS, StreamTag> inbox{input.mailbox.tag};
  uint4 gains[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    int column = span.begin + segment_column(worker, load / 2) + Format::lane_column(worker.lane % 4, load % 2);
    gains[load] = load_eight_elements(input.gain + (column < span.end ? column : 0));
    inbox.expect(load, input.mailbox.words + u32(row * HIDDEN_SIZE + column) / 2, is_used && column < span.end);
  }
  if (span.begin == 0) pause_before_polling();
  await_at_once(worker.watchdog, inbox);

  // The rows times themselves have the sums of squares on their diagonal. That spares widening them, and the registers.
  float4 products[2] = {};
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    uint4 four = inbox.words[load] = StreamTag::removed_from(inbox.words[load]);
    multiply_tile<false>(products[0], {four.x, 0, four.y, 0}, four.x, four.y);
    multiply_tile<false>(products[1], {four.z, 0, four.w, 0}, four.z, four.w);
  }
  float diagonal = row % 2 ? products[0].y + products[1].y : products[0].x + products[1].x;
  // Made whole in two steps, since UNIT's own square is near the end of a float's range.
  float squares = float_of(from_lane(bits_of(diagonal), row * 4 + row / 2)) * StreamTag::UNIT * StreamTag::UNIT;
  float shrink = rescale<Format, SEGMENTS * SWEEP_COLUMNS>(scale, squares) * StreamTag::UNIT;
  if constexpr (!Format::IS_HALF) scale.unit = StreamTag::UNIT;

  auto gained = [&](int load, int word) {
    u32 pair = word_of(inbox.words[load], word), gain = word_of(gains[load], word);
    if constexpr (!Format::IS_HALF) return multiply_bf16_pairs(pair, gain);
    return narrow_pair<true>(float_of(pair << 16) * shrink * widen(gain),
                             float_of(pair & 0xffff0000) * shrink * widen(gain >> 16));
  };
#pragma unroll
  for (int segment = 0; segment < SEGMENTS; segment++) {
    auto eight = [&](int load) { return uint4{gained(load, 0), gained(load, 1), gained(load, 2), gained(load, 3)}; };
    Format::arrange(operands[segment], eight(2 * segment), eight(2 * segment + 1));
  }
}
