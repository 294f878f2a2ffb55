// One split's attention: its queries' scores against its pages, their softmax, and the weighted sum of the values.
#pragma once
#include "ops/attention_splits.cuh"

// An online softmax over one warp's tokens, which are eight of each page. Warps do not wait for each other here.
struct WarpSoftmax {
  static constexpr int LOADS = HEAD_SIZE / 32;  // of a query, a key or a value

  // For query head lane / 4. The maximum is finite even if no token is visible, and whole, so that any correction by it
  // is an exact power of two. The total is of this lane's tokens only.
  float max_score = -1e30f, total = 0;
  float4 weighted[HEAD_SIZE / 16] = {};  // transposed: rows are the head's columns, and columns are query heads

  // Takes the scores of this lane's two tokens, and the eight tokens' values, transposed.
  DEVICE void add(float2 scores, const uint4 (&values)[LOADS], int lane) {
    // Truncated to what a tagged word can carry, so that the merge sees exactly the maximum that was subtracted.
    float new_max = untagged(bits_of(ceilf(warp_fmax<1, 4>(fmaxf(max_score, fmaxf(scores.x, scores.y))))));
    float correction = fast_exp2(max_score - new_max);
    float first = fast_exp2(scores.x - new_max), second = fast_exp2(scores.y - new_max);
    max_score = new_max, total = total * correction + (first + second);
    float even = float_of(shuffle(bits_of(correction), lane % 4 * 8));
    float odd = float_of(shuffle(bits_of(correction), lane % 4 * 8 + 4));
    u32 probabilities = pack_pair(first, second);
#pragma unroll
    for (int tile = 0; tile < HEAD_SIZE / 16; tile++) {
      float4& sums = weighted[tile];
      sums = {sums.x * even, sums.y * odd, sums.z * even, sums.w * odd};
      short_mma(sums, word_of(values[tile / 2], tile % 2 * 2), word_of(values[tile / 2], tile % 2 * 2 + 1),
                probabilities);
    }
  }
};

// A warp's eighth of a head's columns, in tiles of eight. Warps beyond a narrow head have none.
constexpr int COLUMN_TILES = ceil_div(HEAD_SIZE, 8 * WARPS);

// A split's result for query head lane / 4.
struct SplitResult {
  float max_score = -1e30f, total = 0;
  float4 weighted[COLUMN_TILES] = {};
};

// Combines the warps' softmaxes. Their weighted sums pass through `values`, the last page's, where each warp overwrites
// the rows that only it has read: a buffer of their own would take too much from the ring. They fit in 16
// bits, and are bf16 in any model, since a sum over many tokens can be beyond fp16's range.
template <class Shape>
DEVICE SplitResult combine_warps(Consumer<Shape>& consumer, const WarpSoftmax& softmax, const Element* values) {
  auto& scratch = consumer.scratch.attention;
  int lane = consumer.lane, head = lane / 4;
  auto tiles_of = [&](int warp) { return (u32*)(values + warp * 8 * KV_ROW_SIZE) + lane; };
  sync_warp();
#pragma unroll
  for (int tile = 0; tile < HEAD_SIZE / 16; tile++) {
    float4 sums = softmax.weighted[tile];
    tiles_of(consumer.warp)[2 * tile * WARP_SIZE] = pack_pair<false>(sums.x, sums.y);
    tiles_of(consumer.warp)[(2 * tile + 1) * WARP_SIZE] = pack_pair<false>(sums.z, sums.w);
  }
  fence_shared_proxy_async();  // TMA will overwrite these words
  float own_total = warp_sum<1, 4>(softmax.total);
  if (lane % 4 == 0) scratch.max_scores[head][consumer.warp] = softmax.max_score;
  if (lane % 4 == 1) scratch.totals[head][consumer.warp] = own_total;
  consumer.sync();

  SplitResult result;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) result.max_score = fmaxf(result.max_score, scratch.max_scores[head][warp]);
  // Each warp's sums are multiplied by a diagonal matrix of its heads' corrections, which also transposes them back.
  u32 diagonals[WARPS], own_half = lane % 4 != head / 2 ? 0 : head % 2 ? 0xffff0000 : 0xffff;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) {
    float correction = fast_exp2(scratch.max_scores[head][warp] - result.max_score);
    result.total += correction * scratch.totals[head][warp];
    diagonals[warp] = pack_pair<false>(correction, correction) & own_half;
  }
  int first_tile = min_of(consumer.warp * COLUMN_TILES, HEAD_SIZE / 8 - COLUMN_TILES);
#pragma unroll
  for (int warp = 0; warp < WARPS; warp += 2)
#pragma unroll
    for (int tile = 0; tile < COLUMN_TILES; tile++) {
      int place = (first_tile + tile) * WARP_SIZE;
      mma<false>(result.weighted[tile], {diagonals[warp], 0, diagonals[warp + 1], 0}, tiles_of(warp)[place],
                 tiles_of(warp + 1)[place]);
    }
  return result;
}

DEVICE void send_split(const AnyConsumer& consumer, const Attention& attention, int number, const SplitResult& result) {
  int lane = consumer.lane, entry = number * GROUP_HEADS + lane / 4, first_column = consumer.warp * COLUMN_TILES * 8;
  if (lane / 4 >= GROUP_HEADS || first_column >= HEAD_SIZE) return;
  if (consumer.warp == 0 && lane % 4 == 0) attention.split_scales.send_pair(entry * 2, result.max_score, result.total);
#pragma unroll
  for (int tile = 0; tile < COLUMN_TILES; tile++)
    attention.split_values.send_pair(entry * HEAD_SIZE + first_column + tile * 8 + lane % 4 * 2,
                                     result.weighted[tile].x, result.weighted[tile].y);
}

template <class Shape>
DEVICE void attend_to_pages(Consumer<Shape>& consumer, const Attention& attention, const Split<Shape>& split) {
  constexpr int LOADS = WarpSoftmax::LOADS;
  const float score_scale = LOG2_E / sqrtf(HEAD_SIZE);
  auto& heads = consumer.scratch.attention.heads;
  int lane = consumer.lane, page = split.first_page(attention.layer);
  if (WINDOWED_LAYERS && page > split.newest_page()) return send_split(consumer, attention, split.number, {});
  // Of every 32 columns, the MMA's upper eight rows hold the queries' first 16, and its lower eight the others.
  uint4 queries[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    queries[load] = ldmatrix(heads[min_of(lane % 8, GROUP_HEADS - 1)] + load * 32 + lane / 8 % 2 * 16 + lane / 16 * 8);

  WarpSoftmax softmax;
  const Element* values;
#pragma unroll 1
  while (true) {
    auto acquire = [&] { return (const Element*)consumer.acquire(PAGE_STAGE_BYTES, PHASE_ATTENTION_STARVED); };
    const Element* keys = acquire();
    // The new tokens are not in the loaded page. The slots after them may hold NaN, so they read the newest token too.
    int new_slot = split.position - page * PAGE_TOKENS, first_new_slot = new_slot - split.draft_index;
    int first_slot = split.first_visible(attention.layer) - page * PAGE_TOKENS;
    auto load_tokens = [&](uint4(&tiles)[LOADS], const Element* loaded, bool is_value) INLINED {
      int slot = consumer.warp * 8 + lane % 8, new_token = Shape::ONE_ROW ? 0 : min_of(slot, new_slot) - first_new_slot;
      const Element* row =
          slot < first_new_slot ? loaded + slot * KV_ROW_SIZE : heads[split.new_head(new_token, is_value)];
#pragma unroll
      for (int load = 0; load < LOADS; load++) {
        const Element* first = row + load * 32 + lane / 8 * 8;
        tiles[load] = is_value ? ldmatrix<true>(first) : ldmatrix(first);
      }
    };

    uint4 tiles[LOADS];
    load_tokens(tiles, keys, false);
    float4 upper = {}, lower = {};
#pragma unroll
    for (int load = 0; load < LOADS; load++) {
      mma(upper, queries[load], tiles[load].x, tiles[load].y);
      mma(lower, queries[load], tiles[load].z, tiles[load].w);
    }
    values = keys + HALF_PAGE_SIZE;
    if constexpr (PAGE_STAGES == 2) consumer.pipe.release(), values = acquire();
    load_tokens(tiles, values, true);
    auto score = [&](int token, float product) {
      int slot = consumer.warp * 8 + lane % 4 * 2 + token;
      return slot <= new_slot && (!WINDOWED_LAYERS || slot >= first_slot) ? product * score_scale : minus_infinity();
    };
    softmax.add({score(0, upper.x + lower.z), score(1, upper.y + lower.w)}, tiles, lane);
    if ((page += split.count) > split.newest_page()) break;
    consumer.pipe.release();
  }
  send_split(consumer, attention, split.number, combine_warps(consumer, softmax, values));
  consumer.pipe.release();
}
