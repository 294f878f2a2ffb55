// The tokens that a forward pass takes in. Every block makes the same plan, in its own shared memory.
#pragma once
#include "runtime/common.cuh"

// One input token. A request's rows are consecutive: its newest token, and then its speculative draft tokens.
struct Row {
  const int* pages;
  int request, position, token, healing_state;
  int draft_index;  // how many rows of the same request come before it; 0 for the newest token
};

struct Proposer {
  ProposerState state;
  int scored_tokens;  // how many of the launch's generated tokens it has compared with its proposals
};

struct Plan {
  int row_count;
  Row rows[ROWS];
  Range request_rows[ROWS];
  Row newest[ROWS];  // each request's first row in the next pass
  Proposer proposers[ROWS];

  DEVICE Range rows_of(int request) const { return request_rows[request]; }

  // The rows of the request's accepted draft tokens. Valid once the pass's tokens have been sampled.
  DEVICE Range accepted_drafts(int request) const {
    int first = rows_of(request).begin;
    return {first + 1, first + newest[request].position - rows[first].position};
  }
};
