// What a pass feeds. Every block makes the same plan, in its own shared memory.
#pragma once
#include "basics.cuh"

// One token. A request's rows are consecutive: its newest token, and then its drafts.
struct Row {
  const int* pages;
  int request, position, token, healing_state;
  int earlier;  // how many rows of the same request come before it
};

struct Drafter {
  DraftState state;
  int learnt_tokens;  // of those that the launch has yielded
};

struct Plan {
  int row_count;
  Row rows[ROWS];
  Range request_rows[ROWS];
  Row newest[ROWS];  // each request's first row in the next pass
  Drafter drafters[ROWS];

  DEVICE Range rows_of(int request) const { return request_rows[request]; }

  // Once the pass's tokens are chosen.
  DEVICE Range standing_drafts(int request) const {
    int first = rows_of(request).begin;
    return {first + 1, first + newest[request].position - rows[first].position};
  }
};
