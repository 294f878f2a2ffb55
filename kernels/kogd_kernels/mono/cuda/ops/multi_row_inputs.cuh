// Receives a multi-row pass's matmul inputs, at 16 bits, straight into the registers of the MMA's A fragments.
//
// Four lanes hold one row's part of a segment. The lanes of an unused row load nothing, so the traffic grows with the
// rows in use. `load_to_registers` takes one stage's columns, with zeros past `span.end`.
#pragma once
#include "ops/inputs.cuh"

template <int SEGMENTS> using Operands = uint4[SEGMENTS][2];

DEVICE int segment_column(const AnyConsumer& consumer, int segment) {
  return segment * SWEEP_COLUMNS + consumer.warp * SEGMENT_COLUMNS;
}

// What a thread holds of a matmul's input.
template <int SEGMENTS> struct HeldInput {
  InputScale scale;
  Operands<SEGMENTS> operands = {};
  // The next span's, still in flight, if the Tiling reads ahead. Uninitialised, they would hold registers for the whole
  // layer.
  uint4 next_words[2 * SEGMENTS] = {};
};

template <int COUNT> DEVICE void copy_words(uint4 (&target)[COUNT], const uint4 (&source)[COUNT]) {
#pragma unroll
  for (int index = 0; index < COUNT; index++) target[index] = source[index];
}

template <int SEGMENTS, class Shape, class Format, int SIZE, bool IS_MOE>
DEVICE auto span_poller(Consumer<Shape>& consumer, Packed<Format, SIZE, IS_MOE> input, Range span) {
  int row = consumer.lane / 4, first = span.begin + segment_column(consumer, 0);
  bool is_used = row < consumer.row_count();
  const u32* words = input.words + u32(row * (SIZE / 2) + consumer.lane % 4 * 4 + (IS_MOE ? 0 : u32(first) / 2));
  Poller<uint4, 2 * SEGMENTS, OperandTag<Format>> poller{input.tag};
#pragma unroll
  for (int segment = 0; segment < SEGMENTS; segment++) {
    int offset = segment * SWEEP_COLUMNS;
    bool is_wanted = is_used && first + offset < span.end;
    if constexpr (IS_MOE) offset = is_wanted ? input.column_in_row(consumer, row, first + offset) : -1;
#pragma unroll
    for (int half = 0; half < 2; half++)
      poller.expect(2 * segment + half, words + (offset >> 1) + half * 16, IS_MOE ? offset >= 0 : is_wanted);
  }
  return poller;
}

template <class Tiler, class Shape, int SEGMENTS, class Format, int SIZE, bool IS_MOE>
DEVICE void load_to_registers(Consumer<Shape>& consumer, Packed<Format, SIZE, IS_MOE> input, Range span,
                              HeldInput<SEGMENTS>& held) {
  auto poller = span_poller<SEGMENTS>(consumer, input, span);
  // The writers finish together, so once the first span is there, so are the others.
  if (span.begin == 0) pause_before_polling();
  if (Tiler::READS_AHEAD && span.begin != 0)
    copy_words(poller.words, held.next_words);
  else
    poller.request_all();
  await_requested(consumer.watchdog, poller);

  held.scale.unit = OperandTag<Format>::UNIT;
#pragma unroll
  for (int load = 0; load < 2 * SEGMENTS; load++) {
    bool is_left_over = Tiler::READS_AHEAD && span.begin + segment_column(consumer, load / 2) >= span.end;
    u32 kept = is_left_over ? 0 : ~OperandTag<Format>::MASK;
    auto untag = [&](u32 word) { return u32(opaque(word & kept)); };  // before the next loads overwrite the word
    uint4 four = poller.words[load];
    held.operands[load / 2][load % 2] = {untag(four.x), untag(four.y), untag(four.z), untag(four.w)};
  }
  if constexpr (Tiler::READS_AHEAD) {
    // Words that the next span does not want keep their values, whose tags are right. That saves filling them.
    auto next = span_poller<SEGMENTS>(consumer, input, {span.end, min_of(span.end + Tiler::SPAN_COLUMNS, SIZE)});
    copy_words(next.words, poller.words);
    next.request_all();
    copy_words(held.next_words, next.words);
  }
}

// A pair of elements as fp16.
DEVICE u32 to_half_pair(u32 pair) { return IS_FLOAT16 ? pair : pack_pair<true>(to_float(pair), to_float(pair >> 16)); }

template <class Tiler, class Shape, int SEGMENTS, bool DIVIDES>
DEVICE void load_to_registers(Consumer<Shape>& consumer, ResidualInput<DIVIDES> input, Range span,
                              HeldInput<SEGMENTS>& held) {
  using Format = typename Tiler::Format;
  constexpr int LOADS = 2 * SEGMENTS;
  int row = consumer.lane / 4;
  bool is_used = row < consumer.row_count();
  Poller<uint4, LOADS, ResidualTag> poller{input.mailbox.tag};
  uint4 gains[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    int column = span.begin + segment_column(consumer, load / 2) + Format::lane_column(consumer.lane % 4, load % 2);
    gains[load] = load_eight_elements(input.gain + (column < span.end ? column : 0));
    poller.expect(load, input.mailbox.words + u32(row * HIDDEN_SIZE + column) / 2, is_used && column < span.end);
  }
  if (span.begin == 0) pause_before_polling();
  poller.request_all();
#pragma unroll
  for (int load = 0; load < LOADS * Format::IS_HALF; load++) {
    auto converted = [](u32 pair) { return u32(opaque(to_half_pair(pair))); };  // while the input is in flight
    uint4 eight = gains[load];
    gains[load] = {converted(eight.x), converted(eight.y), converted(eight.z), converted(eight.w)};
  }
  await_requested(consumer.watchdog, poller);

  // The rows times their transpose have the sums of squares on the diagonal. That saves conversions and registers.
  float4 products[2] = {};
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    uint4 four = poller.words[load] = ResidualTag::removed_from(poller.words[load]);
    mma<false>(products[0], {four.x, four.z, four.y, four.w}, four.x, four.y);
    mma<false>(products[1], {four.x, four.z, four.y, four.w}, four.z, four.w);
  }
  float diagonal = row % 2 ? products[0].y + products[1].w : products[0].x + products[1].z;
  // UNIT is applied in two steps, since its square is near the end of a float's range.
  float squares = float_of(shuffle(bits_of(diagonal), row * 4 + row / 2)) * ResidualTag::UNIT * ResidualTag::UNIT;
  float shrink = rescale<Format, SEGMENTS * SWEEP_COLUMNS>(held.scale, squares) * ResidualTag::UNIT;
  if constexpr (!Format::IS_HALF) held.scale.unit = ResidualTag::UNIT;

  auto gained = [&](int load, int word) {
    u32 pair = word_of(poller.words[load], word), gain = word_of(gains[load], word);
    if constexpr (!Format::IS_HALF) return multiply_bf16_pairs(pair, gain);
    u32 shrunk = pack_pair<true>(float_of(pair << 16) * shrink, float_of(pair & 0xffff0000) * shrink);
    return fma_half_pairs(shrunk, gain, 0);
  };
#pragma unroll
  for (int segment = 0; segment < SEGMENTS; segment++) {
    auto eight = [&](int load) { return uint4{gained(load, 0), gained(load, 1), gained(load, 2), gained(load, 3)}; };
    Format::arrange(held.operands[segment], eight(2 * segment), eight(2 * segment + 1));
  }
}
