// Attention of one new token in each row over that row's pages.
//
// The pages of one KV head of one row are dealt round-robin to SPLITS blocks, and the blocks' results are merged.
// A page always goes to the same block, so the block that writes a new key is the only one that reads it later.
#pragma once
#include "inputs.cuh"

constexpr int HALF_PAGE_SIZE = PAGE_TOKENS * KV_ROW_SIZE, PAGE_BYTES = 2 * HALF_PAGE_SIZE * sizeof(Element);
constexpr int NEW_KEY = MAX_GROUP_HEADS, NEW_VALUE = NEW_KEY + 1;  // rows of `scratch.heads`
static_assert(PAGE_TOKENS == 8 * WARPS && HEAD_SIZE % 32 == 0 && GROUP_HEADS <= MAX_GROUP_HEADS);

struct Attention {
  int layer;
  const Element* head_norms;  // the queries' gain, then the keys'; read only if HEAD_NORM
  Mailbox qkv, split_values, split_scales;
  Packed attended;
};

// This block's part of the work.
template <class Shape> struct Split {
  const Launch& launch;
  int slice_number, row, kv_head, index, position;

  template <class Role> DEVICE explicit Split(const Role& role) : launch(role.launch), slice_number(role.slice.number) {
    u32 block = role.slice.index;
    kv_head = block % KV_HEADS, row = block / KV_HEADS % Shape::ROWS, index = block / (KV_HEADS * Shape::ROWS);
    position = launch.rows[row].position + role.pass;
  }

  DEVICE int newest_page() const { return u32(position) / PAGE_TOKENS; }
  DEVICE bool has_pages() const { return index < Shape::SPLITS && index <= newest_page(); }
  DEVICE bool has_newest_page() const { return u32(newest_page()) % Shape::SPLITS == index; }

  DEVICE int first_visible(int layer) const {
    return WINDOWED_LAYERS >> lesser(layer, 63) & 1 ? greater(position - WINDOW_TOKENS + 1, 0) : 0;
  }

  // A split whose pages have all left the window still answers, with no weight, so that its words stay in use.
  DEVICE int first_page(int layer) const {
    if constexpr (!WINDOWED_LAYERS) return index;
    return index + divide_up(greater(first_visible(layer) / PAGE_TOKENS - index, 0), Shape::SPLITS) * Shape::SPLITS;
  }

  DEVICE Element* page_in_cache(int layer, int page) const {
    u64 stored = u64(layer) * launch.page_count + launch.rows[row].pages[page];
    return launch.kv + ((stored * Shape::SLICES + slice_number) * KV_HEADS + kv_head) * 2 * HALF_PAGE_SIZE;
  }
};

template <class Shape> DEVICE void attend(Loader<Shape>& loader, const Attention& attention) {
  Split<Shape> split(loader);
  if (!split.has_pages()) return;
  // With a small model the ring can hold more than a pass, and a page must not be fetched before it is written.
  loader.stream.await_release_of(loader.stages_before_cache_is_written);
  for (int page = split.first_page(attention.layer); page <= split.newest_page(); page += Shape::SPLITS)
    loader.stream.copy(split.page_in_cache(attention.layer, page), PAGE_BYTES);
}

// An empty stage, by whose release the workers tell the loader that this pass's keys and values can be copied.
template <class Shape> DEVICE void seal_cache(Loader<Shape>& loader) {
  loader.stream.allow_prefetch(nullptr);
  loader.stream.copy(nullptr, 0);
  loader.stages_before_cache_is_written = loader.stream.issued;
}

template <class Shape> DEVICE void seal_cache(Worker<Shape>& worker) {
  if (Split<Shape>(worker).has_newest_page()) fence_copy_engine();
  worker.stream.take(worker.watchdog, 0);
  worker.stream.release();
}

// Receives the group's queries and, in the block with the newest page, the new key and value. It norms and rotates
// them, a head to a warp, into `scratch.heads`, and puts the key and the value into the cache.
template <class Shape>
DEVICE void receive_heads(Worker<Shape>& worker, const Attention& attention, const Split<Shape>& split) {
  // RoPE pairs element i with i + HALF. A lane holds pairs lane + 32 j: their first elements, then their second.
  constexpr int HALF = HEAD_SIZE / 2, PAIRS = divide_up(HALF, LANES), ELEMENTS = 2 * PAIRS;
  constexpr int TURNS = divide_up(GROUP_HEADS + 2, WARPS);
  auto has_pair = [&](int pair) { return (pair + 1) * LANES <= HALF || pair * LANES + worker.lane < HALF; };
  int lane = worker.lane, head_count = GROUP_HEADS + (split.has_newest_page() ? 2 : 0);
  Element* page = split.page_in_cache(attention.layer, split.newest_page());
  float rotation[ELEMENTS];
  u32 gains[TURNS][ELEMENTS];
  Inbox<u32, TURNS * ELEMENTS> inbox{attention.qkv.tag};
#pragma unroll
  for (int element = 0; element < ELEMENTS; element++) {
    int pair = element % PAIRS, offset = element / PAIRS * HALF + (has_pair(pair) ? pair * LANES + lane : 0);
    rotation[element] = load_float(worker.launch.rope_table + u64(split.position) * HEAD_SIZE + offset);
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      int head = turn * WARPS + worker.warp;
      bool is_query = head < GROUP_HEADS;
      int sent_head =
          is_query ? split.kv_head * GROUP_HEADS + head : QUERY_HEADS + (head - GROUP_HEADS) * KV_HEADS + split.kv_head;
      const u32* source = attention.qkv.words + split.row * QKV_SIZE + sent_head * HEAD_SIZE + offset;
      inbox.expect(turn * ELEMENTS + element, source, head < head_count && has_pair(pair));
      if constexpr (HEAD_NORM)
        gains[turn][element] = load_element(attention.head_norms + !is_query * HEAD_SIZE + offset);
    }
  }
  await(worker.watchdog, inbox);

#pragma unroll
  for (int turn = 0; turn < TURNS; turn++) {
    int head = turn * WARPS + worker.warp;
    if (head >= head_count) break;
    bool is_value = head == GROUP_HEADS + 1;
    float values[ELEMENTS], squares = 0;
#pragma unroll
    for (int element = 0; element < ELEMENTS; element++) {
      values[element] = untagged(inbox.words[turn * ELEMENTS + element]);
      squares += values[element] * values[element];
    }
    if (HEAD_NORM && !is_value) {
      float scale = fast_inverse_root(sum_lanes(squares) * (1.f / HEAD_SIZE) + NORM_EPSILON);
#pragma unroll
      for (int element = 0; element < ELEMENTS; element++) values[element] *= scale * widen(gains[turn][element]);
    }
    Element* held = worker.scratch.heads[head < GROUP_HEADS ? head : NEW_KEY + is_value];
    Element* cached = page + is_value * HALF_PAGE_SIZE + u32(split.position) % PAGE_TOKENS * KV_ROW_SIZE;
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
      float cosine = is_value ? 1 : rotation[pair], sine = is_value ? 0 : rotation[PAIRS + pair];
      float first = values[pair], second = values[PAIRS + pair];
      u32 turned = narrow_pair(first * cosine - second * sine, second * cosine + first * sine);
      int offset = pair * LANES + lane;
      if (!has_pair(pair)) continue;
      held[offset] = turned, held[offset + HALF] = turned >> 16;
      if (head >= GROUP_HEADS) cached[offset] = turned, cached[offset + HALF] = turned >> 16;
    }
  }
  worker.sync();
}

// A running softmax over this block's pages. A warp scores eight of a page's tokens, and then weighs all of the
// page's values in its own eighth of the head's columns. A lane works for query head lane / 4.
template <class Shape>
DEVICE void attend_to_pages(Worker<Shape>& worker, const Attention& attention, const Split<Shape>& split) {
  constexpr int QUERY_LOADS = HEAD_SIZE / 32, COLUMN_TILES = divide_up(HEAD_SIZE, 8 * WARPS),
                TOKEN_TILES = PAGE_TOKENS / 16;
  const float score_scale = LOG2_E / sqrtf(HEAD_SIZE);
  auto& scratch = worker.scratch;
  int lane = worker.lane, warp = worker.warp, own_column = warp * COLUMN_TILES * 8;
  int first_column = lesser(own_column, HEAD_SIZE - COLUMN_TILES * 8);  // warps beyond a narrow head only keep in step
  uint4 queries[QUERY_LOADS];
#pragma unroll
  for (int load = 0; load < QUERY_LOADS; load++)
    queries[load] = load_tiles(scratch.heads[lesser(lane % 8, GROUP_HEADS - 1)] + load * 32 + lane / 8 * 8);

  float top = -1e30f, total = 0;  // finite, since a split may see no position at all
  float4 weighted[COLUMN_TILES] = {};
  int side = 0;
#pragma unroll 1
  for (int page = split.first_page(attention.layer); page <= split.newest_page(); page += Shape::SPLITS, side ^= 1) {
    const Element* keys = (const Element*)worker.take(PAGE_BYTES, PHASE_ATTENTION_STARVED);
    // The new token is not in the copied page. The slots after it may hold NaN, so they read the new token too.
    int new_slot = split.position - page * PAGE_TOKENS;
    int first_slot = split.first_visible(attention.layer) - page * PAGE_TOKENS;
    auto is_visible = [&](int slot) { return slot <= new_slot && (!WINDOWED_LAYERS || slot >= first_slot); };
    auto token_row = [&](int slot, bool is_value) {
      return slot < new_slot ? keys + is_value * HALF_PAGE_SIZE + slot * KV_ROW_SIZE
                             : scratch.heads[NEW_KEY + is_value];
    };

    uint4 key_tiles[QUERY_LOADS], value_tiles[COLUMN_TILES][TOKEN_TILES / 2];
#pragma unroll
    for (int load = 0; load < QUERY_LOADS; load++)
      key_tiles[load] = load_tiles(token_row(warp * 8 + lane % 8, false) + load * 32 + lane / 8 * 8);
#pragma unroll
    for (int tile = 0; tile < COLUMN_TILES; tile++)
#pragma unroll
      for (int load = 0; load < TOKEN_TILES / 2; load++)
        value_tiles[tile][load] = load_tiles_transposed(token_row(load * LANES + lane, true) + first_column + tile * 8);
    float4 low = {}, high = {};
#pragma unroll
    for (int load = 0; load < QUERY_LOADS; load++) {
      multiply_tile(low, {queries[load].x, 0, queries[load].y, 0}, key_tiles[load].x, key_tiles[load].y);
      multiply_tile(high, {queries[load].z, 0, queries[load].w, 0}, key_tiles[load].z, key_tiles[load].w);
    }
    // Stored by lane, the scores come back in just the order that the next product's left operand needs.
    int slot = warp * 8 + lane % 4 * 2;
    ((float2*)&scratch.scores[side][warp / 2][lane])[warp % 2] = {
        is_visible(slot) ? (low.x + high.x) * score_scale : minus_infinity(),
        is_visible(slot + 1) ? (low.y + high.y) * score_scale : minus_infinity()};
    worker.sync();

    float4 scores[TOKEN_TILES];
    float new_top = top;
#pragma unroll
    for (int tile = 0; tile < TOKEN_TILES; tile++) {
      float4 four = scores[tile] = scratch.scores[side][tile][lane];
      new_top = fmaxf(new_top, fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)));
    }
    // Cut to what a tagged word can carry, so that the merge sees exactly the offset that was used.
    new_top = untagged(bits_of(max_lanes<1, 4>(new_top)));
    float fade = fast_exp2(top - new_top);
    top = new_top, total *= fade;
#pragma unroll
    for (int tile = 0; tile < COLUMN_TILES; tile++) weighted[tile].x *= fade, weighted[tile].y *= fade;
#pragma unroll
    for (int tile = 0; tile < TOKEN_TILES; tile++) {
      float4 four = scores[tile];
      four = {fast_exp2(four.x - top), fast_exp2(four.y - top), fast_exp2(four.z - top), fast_exp2(four.w - top)};
      total += (four.x + four.y) + (four.z + four.w);
      uint4 shares = {narrow_pair(four.x, four.y), 0, narrow_pair(four.z, four.w), 0};
#pragma unroll
      for (int column_tile = 0; column_tile < COLUMN_TILES; column_tile++) {
        uint4 values = value_tiles[column_tile][tile / 2];
        multiply_tile(weighted[column_tile], shares, tile % 2 ? values.z : values.x, tile % 2 ? values.w : values.y);
      }
    }
    worker.stream.release();
  }

  total = sum_lanes<1, 4>(total);
  if (lane / 4 >= GROUP_HEADS || own_column >= HEAD_SIZE) return;
  int entry = (split.row * QUERY_HEADS + split.kv_head * GROUP_HEADS + lane / 4) * Shape::SPLITS + split.index;
  if (warp == 0 && lane % 4 == 0) attention.split_scales.send_pair(entry * 2, top, total);
#pragma unroll
  for (int tile = 0; tile < COLUMN_TILES; tile++)
    attention.split_values.send_pair(entry * HEAD_SIZE + first_column + tile * 8 + lane % 4 * 2, weighted[tile].x,
                                     weighted[tile].y);
}

constexpr int MERGE_COLUMNS = 16, MERGE_LOAD_SPLITS = 8;

// One warp merges the splits' results for 16 columns of one head. A lane takes four columns of every eighth split.
template <int LOADS, class Shape>
DEVICE void merge_splits(Worker<Shape>& worker, const Attention& attention, int first_column, int splits) {
  int head = first_column / HEAD_SIZE, lane_column = worker.lane % 4 * 4;
  Inbox<uint4, LOADS> values{attention.split_values.tag};
  Inbox<uint2, LOADS> scales{attention.split_scales.tag};
  bool exists[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    int split = load * MERGE_LOAD_SPLITS + worker.lane / 4, entry = head * Shape::SPLITS + split;
    exists[load] = split < splits;
    values.expect(load, attention.split_values.words + entry * HEAD_SIZE + first_column % HEAD_SIZE + lane_column,
                  exists[load]);
    scales.expect(load, attention.split_scales.words + entry * 2, exists[load]);
  }
  await(worker.watchdog, values, scales);

  float top = minus_infinity();
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    if (exists[load]) top = fmaxf(top, untagged(scales.words[load].x));
  top = max_lanes<4>(top);
  float4 sum = {};
  float total = 0;
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    float weight = exists[load] ? fast_exp2(untagged(scales.words[load].x) - top) : 0;
    uint4 words = values.words[load];
    total += weight * untagged(scales.words[load].y);
    sum.x += weight * untagged(words.x), sum.y += weight * untagged(words.y);
    sum.z += weight * untagged(words.z), sum.w += weight * untagged(words.w);
  }
  sum = {sum_lanes<4>(sum.x), sum_lanes<4>(sum.y), sum_lanes<4>(sum.z), sum_lanes<4>(sum.w)};
  float scale = fast_divide(1, sum_lanes<4>(total));
  if (worker.lane >= 8) return;
  bool is_high = worker.lane >= 4;
  attention.attended.send(first_column + lane_column + is_high * 2, (is_high ? sum.z : sum.x) * scale,
                          (is_high ? sum.w : sum.y) * scale);
}

template <class Shape> DEVICE void attend(Worker<Shape>& worker, const Attention& attention) {
  if (Split<Shape> split(worker); split.has_pages()) {
    worker.enter(PHASE_ATTENTION_WAIT);
    receive_heads(worker, attention, split);
    worker.enter(PHASE_ATTENTION);
    attend_to_pages(worker, attention, split);
  }
  // The last blocks merge first, since they are the last to be given pages.
  worker.enter(PHASE_MERGE);
  constexpr int PIECES = Shape::ROWS * QUERY_SIZE / MERGE_COLUMNS,
                ALL_LOADS = divide_up(Shape::SPLITS, MERGE_LOAD_SPLITS);
  constexpr int FEW_LOADS = lesser(ALL_LOADS, 3);
#pragma unroll 1
  for (int piece = (worker.warp + 1) * Shape::BLOCKS - 1 - worker.slice.index; piece < PIECES;
       piece += WARPS * Shape::BLOCKS) {
    int first_column = piece * MERGE_COLUMNS, row = Shape::ROWS == 1 ? 0 : first_column / QUERY_SIZE;
    int splits = lesser(Shape::SPLITS, (worker.launch.rows[row].position + worker.pass) / PAGE_TOKENS + 1);
    // Every layer waits for this, so a short context does not run through a long one's unrolled loops.
    if (ALL_LOADS == FEW_LOADS || splits <= FEW_LOADS * MERGE_LOAD_SPLITS)
      merge_splits<FEW_LOADS>(worker, attention, first_column, splits);
    else
      merge_splits<ALL_LOADS>(worker, attention, first_column, splits);
  }
}
