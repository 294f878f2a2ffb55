// The tokens that a forward pass takes in. Every block makes the same plan, in its own shared memory.
#pragma once
#include "runtime/common.cuh"

// One input token. A request's rows are consecutive: its newest token, and then its speculative draft tokens.
struct Row {
  const int* pages;
  int request, position, token, healing_state;
  int draft_index;  // how many rows of the same request come before it; 0 for the newest token
};

// The most splits into which attention divides one KV head's rows and pages. On a small grid, a block takes several.
DEVICE constexpr int head_splits(int rows) { return max_of(BLOCKS / SLICES / KV_HEADS, rows); }
constexpr int BLOCK_SPLITS = ceil_div(head_splits(ROWS) * KV_HEADS, BLOCKS / SLICES);

// One of this block's splits: a KV head of one row, and every `count`-th page from `index` on.
struct alignas(16) PlannedSplit {
  int row, position, draft_index;  // as in its Row
  int newest_in_cache;             // the page table's entry for the row's position
  int index, count;
  bool has_newest_page, sees_new_tokens;
};

struct Proposer {
  ProposerState state;
  int scored_tokens;  // how many of the launch's generated tokens it has compared with its proposals
};

struct Plan {
  int row_count;
  Row rows[ROWS];
  Range request_rows[ROWS];
  PlannedSplit splits[BLOCK_SPLITS];
  int merged_splits[ROWS];  // how many of a row's splits, for each KV head, have pages
  Row newest[ROWS];         // each request's first row in the next pass
  Proposer proposers[ROWS];

  DEVICE Range rows_of(int request) const { return request_rows[request]; }

  // The rows of the request's accepted draft tokens. Valid once the pass's tokens have been sampled.
  DEVICE Range accepted_drafts(int request) const {
    int first = rows_of(request).begin;
    return {first + 1, first + newest[request].position - rows[first].position};
  }
};
