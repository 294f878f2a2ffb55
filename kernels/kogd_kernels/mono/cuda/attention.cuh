// Attention of one new token in each row over that row's pages.
//
// A KV head's blocks are dealt to the rows, a row's pages round-robin to its blocks, and the blocks' results are
// merged. The keys and values that a pass makes are not yet in the pages that it copies, so they come with the queries.
#pragma once
#include "inputs.cuh"

constexpr int HALF_PAGE_SIZE = PAGE_TOKENS * KV_ROW_SIZE, PAGE_BYTES = 2 * HALF_PAGE_SIZE * sizeof(Element);
// A large head's keys and values are two stages, so that the ring holds several.
constexpr int PAGE_STAGES = PAGE_BYTES <= STAGE_BYTES ? 1 : 2, PAGE_STAGE_BYTES = PAGE_BYTES / PAGE_STAGES;
static_assert(PAGE_TOKENS == 8 * WARPS && HEAD_SIZE % 32 == 0 && GROUP_HEADS <= MAX_GROUP_HEADS);

struct Attention {
  int layer;
  const Element* head_norms;  // the queries' gain, then the keys'; read only if HEAD_NORM
  Mailbox qkv, split_values, split_scales;
  Attended attended;
};

// Split i of a row is the work of block (i * rows + row) * KV_HEADS + head.
template <class Shape> DEVICE int split_count(int row, int rows) {
  return Shape::IS_LONE ? Shape::HEAD_BLOCKS : u32(Shape::HEAD_BLOCKS - row + rows - 1) / rows;
}

// This block's part of the work.
template <class Shape> struct Split {
  const Launch& launch;
  const int* pages;
  int slice_number, row, kv_head, index, count, position;
  int earlier;  // how many tokens before this row's are new too

  template <class Role> DEVICE explicit Split(const Role& role) : launch(role.launch), slice_number(role.slice.number) {
    u32 block = role.slice.index, rows = role.row_count();
    kv_head = block % KV_HEADS, row = block / KV_HEADS % rows, index = block / KV_HEADS / rows;
    count = split_count<Shape>(row, rows);
    const Row& fed = role.plan().rows[row];
    pages = fed.pages, position = fed.position, earlier = Shape::IS_LONE ? 0 : fed.earlier;
  }

  DEVICE int newest_page() const { return u32(position) / PAGE_TOKENS; }
  DEVICE bool has_pages() const { return index < count && index <= newest_page(); }
  DEVICE bool has_newest_page() const { return u32(newest_page()) % count == index; }
  DEVICE bool sees_new_tokens() const {
    return has_newest_page() || (!Shape::IS_LONE && u32(position - earlier) / PAGE_TOKENS % count == index);
  }

  DEVICE int first_visible(int layer) const {
    return WINDOWED_LAYERS >> lesser(layer, 63) & 1 ? greater(position - WINDOW_TOKENS + 1, 0) : 0;
  }

  // A split whose pages have all left the window still answers, with no weight, so that its words stay in use.
  DEVICE int first_page(int layer) const {
    if constexpr (!WINDOWED_LAYERS) return index;
    return index + divide_up(greater(first_visible(layer) / PAGE_TOKENS - index, 0), count) * count;
  }

  DEVICE Element* page_in_cache(int layer, int page) const {
    u64 stored = u64(layer) * launch.page_count + pages[page];
    return launch.kv + ((stored * SLICES + slice_number) * KV_HEADS + kv_head) * 2 * HALF_PAGE_SIZE;
  }

  // The row of `scratch.heads` for one of the new tokens.
  static DEVICE int new_head(int token, bool is_value) { return MAX_GROUP_HEADS + is_value * Shape::ROWS + token; }
};

template <class Shape> DEVICE void attend(Loader<Shape>& loader, const Attention& attention) {
  Split<Shape> split(loader);
  if (!split.has_pages()) return;
  // Other blocks may have written these pages in the last pass; see `end_layers`.
  if (ROWS > 1 && attention.layer == 0) fence_device(), fence_copy_engine();
  loader.stream.allow_prefetch(nullptr);
  for (int page = split.first_page(attention.layer); page <= split.newest_page(); page += split.count)
    for (int stage = 0; stage < PAGE_STAGES; stage++)
      loader.stream.copy(split.page_in_cache(attention.layer, page) + stage * HALF_PAGE_SIZE, PAGE_STAGE_BYTES);
}

// Receives the group's queries and, in a block whose pages they belong to, the request's new keys and values up to this
// row's. It norms and rotates them, a head to a warp, into `scratch.heads`, and puts this row's into the cache.
template <class Shape>
DEVICE void receive_heads(Worker<Shape>& worker, const Attention& attention, const Split<Shape>& split) {
  // RoPE pairs element i with i + HALF. A lane holds pairs lane + 32 j: their first elements, then their second.
  constexpr int HALF = HEAD_SIZE / 2, PAIRS = divide_up(HALF, LANES), ELEMENTS = 2 * PAIRS;
  constexpr int TURNS = divide_up(GROUP_HEADS + 2 * Shape::ROWS, WARPS), ROTATIONS = Shape::IS_LONE ? 1 : TURNS;
  auto has_pair = [&](int pair) { return (pair + 1) * LANES <= HALF || pair * LANES + worker.lane < HALF; };
  // After the queries come this row's key and value, then those of the row before, and so on.
  auto rows_back = [&](int head) {
    return Shape::IS_LONE ? 0 : lesser(greater(head - GROUP_HEADS, 0) / 2, split.earlier);
  };
  auto is_value = [](int head) { return head > GROUP_HEADS && (head - GROUP_HEADS) % 2; };
  int lane = worker.lane, head_count = GROUP_HEADS + (split.sees_new_tokens() ? 2 * (split.earlier + 1) : 0);
  Element* page = split.page_in_cache(attention.layer, split.newest_page());
  float rotations[ROTATIONS][ELEMENTS];
  u32 gains[TURNS][ELEMENTS];
  Inbox<u32, TURNS * ELEMENTS> inbox{attention.qkv.tag};
#pragma unroll
  for (int element = 0; element < ELEMENTS; element++) {
    int pair = element % PAIRS, offset = element / PAIRS * HALF + (has_pair(pair) ? pair * LANES + lane : 0);
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      int head = turn * WARPS + worker.warp, back = rows_back(head);
      if (turn < ROTATIONS)
        rotations[turn][element] =
            load_float(worker.launch.rope_table + u64(split.position - back) * HEAD_SIZE + offset);
      bool is_query = head < GROUP_HEADS;
      int sent_head =
          is_query ? split.kv_head * GROUP_HEADS + head : QUERY_HEADS + is_value(head) * KV_HEADS + split.kv_head;
      const u32* source = attention.qkv.words + (split.row - back) * QKV_SIZE + sent_head * HEAD_SIZE + offset;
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
    bool is_plain = is_value(head), is_cached = head >= GROUP_HEADS && !rows_back(head) && split.has_newest_page();
    float values[ELEMENTS], squares = 0;
#pragma unroll
    for (int element = 0; element < ELEMENTS; element++) {
      values[element] = untagged(inbox.words[turn * ELEMENTS + element]);
      squares += values[element] * values[element];
    }
    if (HEAD_NORM && !is_plain) {
      float scale = fast_inverse_root(sum_lanes(squares) * (1.f / HEAD_SIZE) + NORM_EPSILON);
#pragma unroll
      for (int element = 0; element < ELEMENTS; element++) values[element] *= scale * widen(gains[turn][element]);
    }
    Element* held =
        worker.scratch.heads[head < GROUP_HEADS ? head : split.new_head(split.earlier - rows_back(head), is_plain)];
    Element* cached = page + is_plain * HALF_PAGE_SIZE + u32(split.position) % PAGE_TOKENS * KV_ROW_SIZE;
    const float* rotation = rotations[turn % ROTATIONS];
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
      float cosine = is_plain ? 1 : rotation[pair], sine = is_plain ? 0 : rotation[PAIRS + pair];
      float first = values[pair], second = values[PAIRS + pair];
      u32 turned = narrow_pair(first * cosine - second * sine, second * cosine + first * sine);
      int offset = pair * LANES + lane;
      if (!has_pair(pair)) continue;
      held[offset] = turned, held[offset + HALF] = turned >> 16;
      if (is_cached) cached[offset] = turned, cached[offset + HALF] = turned >> 16;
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
  for (int page = split.first_page(attention.layer); page <= split.newest_page(); page += split.count, side ^= 1) {
    auto take = [&] { return (const Element*)worker.take(PAGE_STAGE_BYTES, PHASE_ATTENTION_STARVED); };
    const Element *keys = take(), *values = keys + HALF_PAGE_SIZE;
    // The new tokens are not in the copied page. The slots after them may hold NaN, so they read the newest too.
    int new_slot = split.position - page * PAGE_TOKENS, first_new_slot = new_slot - split.earlier;
    int first_slot = split.first_visible(attention.layer) - page * PAGE_TOKENS;
    auto is_visible = [&](int slot) { return slot <= new_slot && (!WINDOWED_LAYERS || slot >= first_slot); };
    auto token_row = [&](int slot, bool is_value) {
      return slot < first_new_slot
                 ? (is_value ? values : keys) + slot * KV_ROW_SIZE
                 : scratch
                       .heads[split.new_head(Shape::IS_LONE ? 0 : lesser(slot, new_slot) - first_new_slot, is_value)];
    };

    uint4 key_tiles[QUERY_LOADS], value_tiles[COLUMN_TILES][TOKEN_TILES / 2];
#pragma unroll
    for (int load = 0; load < QUERY_LOADS; load++)
      key_tiles[load] = load_tiles(token_row(warp * 8 + lane % 8, false) + load * 32 + lane / 8 * 8);
    if constexpr (PAGE_STAGES == 2) worker.stream.release(), values = take();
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
        uint4 tiles = value_tiles[column_tile][tile / 2];
        multiply_tile(weighted[column_tile], shares, tile % 2 ? tiles.z : tiles.x, tile % 2 ? tiles.w : tiles.y);
      }
    }
    worker.stream.release();
  }

  total = sum_lanes<1, 4>(total);
  if (lane / 4 >= GROUP_HEADS || own_column >= HEAD_SIZE) return;
  int entry = worker.slice.index * GROUP_HEADS + lane / 4;
  if (warp == 0 && lane % 4 == 0) attention.split_scales.send_pair(entry * 2, top, total);
#pragma unroll
  for (int tile = 0; tile < COLUMN_TILES; tile++)
    attention.split_values.send_pair(entry * HEAD_SIZE + first_column + tile * 8 + lane % 4 * 2, weighted[tile].x,
                                     weighted[tile].y);
}

constexpr int MERGE_COLUMNS = 16, MERGE_LOAD_SPLITS = 8;

// One warp merges the splits' results for 16 columns of one head. A lane takes four columns of every eighth split.
template <int LOADS, class Shape>
DEVICE void merge_splits(Worker<Shape>& worker, const Attention& attention, int row, int first_column, int splits) {
  int head = first_column / HEAD_SIZE, lane_column = worker.lane % 4 * 4;
  Inbox<uint4, LOADS> values{attention.split_values.tag};
  Inbox<uint2, LOADS> scales{attention.split_scales.tag};
  bool exists[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    int split = load * MERGE_LOAD_SPLITS + worker.lane / 4;
    int entry = (split * worker.row_count() + row) * QUERY_HEADS + head;
    exists[load] = split < splits;
    values.expect(load, attention.split_values.words + entry * HEAD_SIZE + first_column % HEAD_SIZE + lane_column,
                  exists[load]);
    scales.expect(load, attention.split_scales.words + entry * 2, exists[load]);
  }
  int column = first_column + lane_column + worker.lane / 4 * 2;  // of the pair that one of the first eight lanes sends
  Inbox<uint2, 1> gates{attention.qkv.tag};
  gates.expect(0, attention.qkv.words + row * QKV_SIZE + GATES_START + column, ATTENTION_GATE && worker.lane < 8);
  await(worker.watchdog, values, scales, gates);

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
  auto gated = [&](float value, u32 gate) { return value * scale * (ATTENTION_GATE ? sigmoid(untagged(gate)) : 1); };
  attention.attended.send<Shape>(row, column, gated(is_high ? sum.z : sum.x, gates.words[0].x),
                                 gated(is_high ? sum.w : sum.y, gates.words[0].y));
}

// With many rows a block may have pages in one pass and none in the next. Its words must not keep a tag meanwhile.
template <class Shape> DEVICE void clear_split(Worker<Shape>& worker, const Attention& attention) {
  int first_entry = worker.slice.index * GROUP_HEADS;
  for (int word = worker.thread; word < GROUP_HEADS * HEAD_SIZE; word += WORKER_THREADS)
    post(attention.split_values.words + first_entry * HEAD_SIZE + word, 0u);
  if (worker.thread < GROUP_HEADS * 2) post(attention.split_scales.words + first_entry * 2 + worker.thread, 0u);
}

template <class Shape> DEVICE void attend(Worker<Shape>& worker, const Attention& attention) {
  if (Split<Shape> split(worker); split.has_pages()) {
    worker.enter(PHASE_ATTENTION_WAIT);
    receive_heads(worker, attention, split);
    worker.enter(PHASE_ATTENTION);
    attend_to_pages(worker, attention, split);
  } else if (!Shape::IS_LONE && attention.layer == 0) {
    clear_split(worker, attention);
  }
  // The last blocks merge first, since they are the last to be given pages.
  worker.enter(PHASE_MERGE);
  constexpr int PIECES = Shape::ROWS * QUERY_SIZE / MERGE_COLUMNS;
  constexpr int ALL_LOADS = divide_up(divide_up(Shape::HEAD_BLOCKS, Shape::IS_LONE ? 1 : 2), MERGE_LOAD_SPLITS);
  constexpr int FEW_LOADS = lesser(ALL_LOADS, Shape::IS_LONE ? 3 : 2);
#pragma unroll 1
  for (int piece = (worker.warp + 1) * Shape::BLOCKS - 1 - worker.slice.index; piece < PIECES;
       piece += WARPS * Shape::BLOCKS) {
    int row = Shape::IS_LONE ? 0 : piece * MERGE_COLUMNS / QUERY_SIZE,
        first_column = piece * MERGE_COLUMNS - row * QUERY_SIZE;
    if (row >= worker.row_count()) {
      if (worker.lane < MERGE_COLUMNS / 2) attention.attended.send<Shape>(row, first_column + 2 * worker.lane, 0, 0);
      continue;
    }
    int splits =
        lesser(split_count<Shape>(row, worker.row_count()), worker.plan().rows[row].position / PAGE_TOKENS + 1);
    // Every layer waits for this, so a short context does not run through a long one's unrolled loops.
    if (ALL_LOADS == FEW_LOADS || warp_any(splits <= FEW_LOADS * MERGE_LOAD_SPLITS))
      merge_splits<FEW_LOADS>(worker, attention, row, first_column, splits);
    else
      merge_splits<ALL_LOADS>(worker, attention, row, first_column, splits);
  }
}
