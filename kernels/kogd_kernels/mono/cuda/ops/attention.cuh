// Paged decode attention, split over the KV sequence as in Flash-Decoding.
//
// A KV head's blocks are divided among the rows, a row's pages go round-robin to its blocks, and these splits are
// merged. The pass's new keys and values are not yet in the pages that it loads, so they are sent with the queries.
#pragma once
#include "ops/attention_softmax.cuh"

// Receives the KV head's queries and, if this block has their page, the request's new keys and values up to this row's.
// Each warp applies QK-norm and RoPE to one head, into scratch. This row's key and value also go to the cache.
template <class Shape>
DEVICE void receive_heads(Consumer<Shape>& consumer, const Attention& attention, const Split<Shape>& split) {
  // RoPE pairs element i with i + HALF. A lane holds pairs lane + 32 j: their first elements, then their second.
  constexpr int HALF = HEAD_SIZE / 2, PAIRS = ceil_div(HALF, WARP_SIZE), ELEMENTS = 2 * PAIRS;
  constexpr int STEPS = ceil_div(GROUP_HEADS + 2 * Shape::ROWS, WARPS), ROTATIONS = Shape::ONE_ROW ? 1 : STEPS;
  auto has_pair = [&](int pair) { return (pair + 1) * WARP_SIZE <= HALF || pair * WARP_SIZE + consumer.lane < HALF; };
  // After the queries come this row's key and value, then those of the row before, and so on.
  auto rows_back = [&](int head) {
    return Shape::ONE_ROW ? 0 : min_of(max_of(head - GROUP_HEADS, 0) / 2, split.draft_index);
  };
  auto is_value = [](int head) { return head > GROUP_HEADS && (head - GROUP_HEADS) % 2; };
  int lane = consumer.lane, head_count = GROUP_HEADS + (split.sees_new_tokens ? 2 * (split.draft_index + 1) : 0);
  Element* page = split.page_in_cache(attention.layer, split.newest_in_cache);
  const float* rope = consumer.launch.rope_table + (ROPE_KINDS > 1 && has_window(attention.layer)) * HEAD_SIZE;
  float rotations[ROTATIONS][ELEMENTS];
  u32 gains[STEPS][ELEMENTS];
  Poller<u32, STEPS * ELEMENTS> poller{attention.qkv.tag};
#pragma unroll
  for (int step = 0; step < STEPS; step++) {
    int head = step * WARPS + consumer.warp, back = rows_back(head);
    bool is_query = head < GROUP_HEADS;
    int sent_head =
        is_query ? split.kv_head * GROUP_HEADS + head : QUERY_HEADS + is_value(head) * KV_HEADS + split.kv_head;
    const u32* sent = attention.qkv.words + u32((split.row - back) * QKV_SIZE + sent_head * HEAD_SIZE + lane);
    const float* rotation = rope + u32((split.position - back) * (ROPE_KINDS * HEAD_SIZE) + lane);
    const Element* gain = attention.head_norms + u32(!is_query * HEAD_SIZE + lane);
#pragma unroll
    for (int element = 0; element < ELEMENTS; element++) {
      int pair = element % PAIRS, offset = element / PAIRS * HALF + (has_pair(pair) ? pair * WARP_SIZE : -lane);
      if (step < ROTATIONS) rotations[step][element] = load_float(rotation + offset);
      poller.expect(step * ELEMENTS + element, sent + offset, head < head_count && has_pair(pair));
      if constexpr (HEAD_NORM) gains[step][element] = load_element(gain + offset);
    }
  }
  await(consumer.watchdog, poller);

#pragma unroll
  for (int step = 0; step < STEPS; step++) {
    int head = step * WARPS + consumer.warp;
    if (head >= head_count) break;
    bool skips_rope = is_value(head), is_cached = head >= GROUP_HEADS && !rows_back(head) && split.has_newest_page;
    float values[ELEMENTS], squares = 0;
#pragma unroll
    for (int element = 0; element < ELEMENTS; element++) {
      values[element] = untagged(poller.words[step * ELEMENTS + element]);
      squares += values[element] * values[element];
    }
    if (HEAD_NORM && !skips_rope) {
      float scale = fast_rsqrt(warp_sum(squares) * (1.f / HEAD_SIZE) + NORM_EPSILON);
#pragma unroll
      for (int element = 0; element < ELEMENTS; element++) values[element] *= scale * to_float(gains[step][element]);
    }
    auto& heads = consumer.scratch.attention.heads;
    Element* held = heads[head < GROUP_HEADS ? head : split.new_head(split.draft_index - rows_back(head), skips_rope)];
    Element* cached = page + skips_rope * HALF_PAGE_SIZE + u32(split.position) % PAGE_TOKENS * KV_ROW_SIZE;
    const float* rotation = rotations[step % ROTATIONS];
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
      float cosine = skips_rope ? 1 : rotation[pair], sine = skips_rope ? 0 : rotation[PAIRS + pair];
      float first = values[pair], second = values[PAIRS + pair];
      u32 rotated = pack_pair(first * cosine - second * sine, second * cosine + first * sine);
      int offset = pair * WARP_SIZE + lane;
      if (!has_pair(pair)) continue;
      held[offset] = rotated, held[offset + HALF] = rotated >> 16;
      if (is_cached) cached[offset] = rotated, cached[offset + HALF] = rotated >> 16;
    }
  }
  consumer.sync();
}

constexpr int MERGE_COLUMNS = 16, MERGE_LOAD_SPLITS = 8;

// One warp merges the splits' results for 16 columns of one head. A lane takes four columns of every eighth split.
template <int LOADS, class Shape>
DEVICE void merge_splits(Consumer<Shape>& consumer, const Attention& attention, int row, int first_column, int splits) {
  int head = first_column / HEAD_SIZE, lane_column = consumer.lane % 4 * 4;
  Poller<uint4, LOADS> values{attention.split_values.tag};
  Poller<uint2, LOADS> scales{attention.split_scales.tag};
  bool exists[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    int split = load * MERGE_LOAD_SPLITS + consumer.lane / 4;
    int entry = (split * consumer.row_count() + row) * QUERY_HEADS + head;
    exists[load] = split < splits;
    values.expect(load, attention.split_values.words + entry * HEAD_SIZE + first_column % HEAD_SIZE + lane_column,
                  exists[load]);
    scales.expect(load, attention.split_scales.words + entry * 2, exists[load]);
  }
  int column = first_column + lane_column + consumer.lane / 4 * 2;  // each of the first eight lanes sends a pair
  Poller<uint2, 1> gates{attention.qkv.tag};
  gates.expect(0, attention.qkv.words + row * QKV_SIZE + GATES_START + column, ATTENTION_GATE && consumer.lane < 8);
  await(consumer.watchdog, values, scales, gates);

  float max_score = minus_infinity();
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    if (exists[load]) max_score = fmaxf(max_score, untagged(scales.words[load].x));
  max_score = warp_fmax<4>(max_score);
  float4 sum = {};
  float total = 0;
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    float weight = exists[load] ? fast_exp2(untagged(scales.words[load].x) - max_score) : 0;
    uint4 words = values.words[load];
    total += weight * untagged(scales.words[load].y);
    sum.x += weight * untagged(words.x), sum.y += weight * untagged(words.y);
    sum.z += weight * untagged(words.z), sum.w += weight * untagged(words.w);
  }
  sum = {warp_sum<4>(sum.x), warp_sum<4>(sum.y), warp_sum<4>(sum.z), warp_sum<4>(sum.w)};
  float scale = fast_divide(1, warp_sum<4>(total));
  if (consumer.lane >= 8) return;
  bool is_high = consumer.lane >= 4;
  auto gated = [&](float value, u32 gate) { return value * scale * (ATTENTION_GATE ? sigmoid(untagged(gate)) : 1); };
  attention.attended.send<Shape>(row, column, gated(is_high ? sum.z : sum.x, gates.words[0].x),
                                 gated(is_high ? sum.w : sum.y, gates.words[0].y));
}

// In multi-row passes a block may have pages in one pass and none in the next. Its words must not keep a stale tag.
template <class Shape> DEVICE void clear_split(Consumer<Shape>& consumer, const Attention& attention, int number) {
  int first_entry = number * GROUP_HEADS;
  for (int word = consumer.thread; word < GROUP_HEADS * HEAD_SIZE; word += CONSUMER_THREADS)
    store_relaxed(attention.split_values.words + first_entry * HEAD_SIZE + word, 0u);
  if (consumer.thread < GROUP_HEADS * 2)
    store_relaxed(attention.split_scales.words + first_entry * 2 + consumer.thread, 0u);
}

template <class Shape> DEVICE void attend(Consumer<Shape>& consumer, const Attention& attention) {
  // The scratch may last have been used by DeltaNet or by another split, with no other barrier in between.
  constexpr bool SHARES_SCRATCH = DELTA_LAYERS || Shape::SPLITS > Shape::BLOCKS;
  for_splits<Shape>(consumer, [&](const Split<Shape>& split) INLINED {
    if (split.has_pages()) {
      if (SHARES_SCRATCH) consumer.sync();
      consumer.enter(PHASE_ATTENTION_WAIT);
      receive_heads(consumer, attention, split);
      consumer.enter(PHASE_ATTENTION);
      attend_to_pages(consumer, attention, split);
    } else if (!Shape::ONE_ROW && attention.layer == 0) {
      clear_split(consumer, attention, split.number);
    }
  });
  // The last blocks merge first, since they are the last to be given pages.
  consumer.enter(PHASE_MERGE);
  constexpr int PIECES = Shape::ROWS * QUERY_SIZE / MERGE_COLUMNS;
  constexpr int ALL_LOADS = ceil_div(ceil_div(Shape::HEAD_SPLITS, Shape::ONE_ROW ? 1 : 2), MERGE_LOAD_SPLITS);
  constexpr int FEW_LOADS = min_of(ALL_LOADS, Shape::ONE_ROW ? 3 : 2);
#pragma unroll 1
  for (int piece = (consumer.warp + 1) * Shape::BLOCKS - 1 - consumer.slice.index; piece < PIECES;
       piece += WARPS * Shape::BLOCKS) {
    int row = Shape::ONE_ROW ? 0 : piece * MERGE_COLUMNS / QUERY_SIZE,
        first_column = piece * MERGE_COLUMNS - row * QUERY_SIZE;
    if (row >= consumer.row_count()) {
      if (consumer.lane < MERGE_COLUMNS / 2)
        attention.attended.send<Shape>(row, first_column + 2 * consumer.lane, 0, 0);
      continue;
    }
    int splits = consumer.plan().merged_splits[row];
    // Every layer waits for the merge, so a short context skips the longer unrolled loops that a long one needs.
    if (ALL_LOADS == FEW_LOADS || warp_any(splits <= FEW_LOADS * MERGE_LOAD_SPLITS))
      merge_splits<FEW_LOADS>(consumer, attention, row, first_column, splits);
    else
      merge_splits<ALL_LOADS>(consumer, attention, row, first_column, splits);
  }
}
