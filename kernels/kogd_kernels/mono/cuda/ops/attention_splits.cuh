// How attention's rows and pages are divided among the blocks, and how the producer loads a block's pages.
#pragma once
#include "ops/inputs.cuh"

constexpr int HALF_PAGE_SIZE = PAGE_TOKENS * KV_ROW_SIZE, PAGE_BYTES = 2 * HALF_PAGE_SIZE * sizeof(Element);
// A large head's keys and values are two stages, so that the ring holds several.
constexpr int PAGE_STAGES = PAGE_BYTES <= STAGE_BYTES ? 1 : 2, PAGE_STAGE_BYTES = PAGE_BYTES / PAGE_STAGES;
static_assert(PAGE_STAGE_BYTES <= min_of(SingleRow::RING_BYTES, MultiRow::RING_BYTES));
static_assert(PAGE_TOKENS == 8 * WARPS && HEAD_SIZE % 32 == 0 && GROUP_HEADS <= MAX_GROUP_HEADS);

DEVICE bool has_window(int layer) { return WINDOWED_LAYERS >> min_of(layer, 63) & 1; }

struct Attention {
  int layer;
  const Element* head_norms;  // the queries' gain, then the keys'; read only if HEAD_NORM
  Mailbox qkv, split_values, split_scales;
  Attended attended;
};

// Split i of a row has the number (i * rows + row) * KV_HEADS + head, and the numbers go round-robin to the blocks.
// This is worked out once for a pass, since its divisions would delay every layer. The plan's rows must be complete.
DEVICE void plan_splits(AnyConsumer& consumer) {
  Plan& plan = consumer.plan();
  u32 rows = plan.row_count;
  auto split_count = [&](u32 row) { return (head_splits(rows) - row + rows - 1) / rows; };
  if (consumer.thread < rows)
    plan.merged_splits[consumer.thread] =
        min_of<int>(split_count(consumer.thread), plan.rows[consumer.thread].position / PAGE_TOKENS + 1);
#pragma unroll 1
  for (int own = consumer.thread; own < BLOCK_SPLITS; own += CONSUMER_THREADS) {
    u32 among_head = u32(own * GridSlice::BLOCKS + consumer.slice.index) / KV_HEADS;
    int row = among_head % rows, index = among_head / rows, count = split_count(row);
    const Row& planned = plan.rows[row];
    int position = planned.position, newest_in_cache = planned.pages[position / PAGE_TOKENS];
    auto has_page_of = [&](u32 token) { return token / PAGE_TOKENS % count == index; };
    int draft_index = planned.draft_index;
    bool has_newest = has_page_of(position), sees_new_tokens = has_newest || has_page_of(position - draft_index);
    plan.splits[own] = {row, position, draft_index, newest_in_cache, index, count, has_newest, sees_new_tokens};
  }
}

template <class Shape> struct Split : PlannedSplit {
  const Launch& launch;
  int slice_number, number, kv_head;

  // `own` counts this block's splits.
  DEVICE Split(const Role& role, int own)
      : PlannedSplit(role.plan().splits[own]), launch(role.launch), slice_number(role.slice.number) {
    number = own * Shape::BLOCKS + role.slice.index, kv_head = u32(number) % KV_HEADS;
    if constexpr (Shape::ONE_ROW) row = draft_index = 0, count = Shape::HEAD_SPLITS;
  }

  DEVICE int newest_page() const { return u32(position) / PAGE_TOKENS; }
  DEVICE bool has_pages() const { return index < count && index <= newest_page(); }

  DEVICE int first_visible(int layer) const { return has_window(layer) ? max_of(position - WINDOW_TOKENS + 1, 0) : 0; }

  // A split whose pages have all left the sliding window still sends a result, of no weight, to keep its tags current.
  DEVICE int first_page(int layer) const {
    if constexpr (!WINDOWED_LAYERS) return index;
    return index + ceil_div(max_of(first_visible(layer) / PAGE_TOKENS - index, 0), count) * count;
  }

  DEVICE Element* page_in_cache(int layer, int table_entry) const {
    u64 stored = u64(layer) * launch.page_count + table_entry;
    return launch.kv + ((stored * SLICES + slice_number) * KV_HEADS + kv_head) * 2 * HALF_PAGE_SIZE;
  }

  // The row of `scratch.attention.heads` for one of the new tokens.
  static DEVICE int new_head(int token, bool is_value) { return MAX_GROUP_HEADS + is_value * Shape::ROWS + token; }
};

template <class Shape, class Role, class Visit> DEVICE void for_splits(const Role& role, Visit visit) {
  if constexpr (Shape::SPLITS == Shape::BLOCKS) {
    visit(Split<Shape>(role, 0));
  } else {
#pragma unroll 1
    for (int own = 0; own * Shape::BLOCKS + role.slice.index < Shape::SPLITS; own++) visit(Split<Shape>(role, own));
  }
}

template <class Shape> DEVICE bool writes_cache(const Consumer<Shape>& consumer) {
  return !Shape::ONE_ROW || Shape::SPLITS > Shape::BLOCKS || consumer.plan().splits[0].has_newest_page;
}

template <class Shape>
DEVICE void load_pages(Producer<Shape>& producer, const Attention& attention, const Split<Shape>& split) {
  if (!split.has_pages()) return;
  // Other blocks may have written these pages in the last pass; see `end_layers`.
  if (ROWS > 1 && attention.layer == 0) fence_device(), fence_proxy_async();
  producer.pipe.allow_prefetch(nullptr);
  const int* pages = producer.plan().rows[split.row].pages;
  for (int page = split.first_page(attention.layer); page <= split.newest_page(); page += split.count)
    for (int stage = 0; stage < PAGE_STAGES; stage++)
      producer.pipe.copy(split.page_in_cache(attention.layer, pages[page]) + stage * HALF_PAGE_SIZE, PAGE_STAGE_BYTES);
}

template <class Shape> DEVICE void attend(Producer<Shape>& producer, const Attention& attention) {
  for_splits<Shape>(producer, [&](const Split<Shape>& split) INLINED { load_pages(producer, attention, split); });
}
