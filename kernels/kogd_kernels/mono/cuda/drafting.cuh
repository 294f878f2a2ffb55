// Guesses a request's next tokens by finding its last few earlier in its own text. Every block repeats the search, so
// they need no exchange. It makes the same choices as the engine's `_drafting.py`, which explains them.
#pragma once
#include "roles.cuh"

// Thread i, from 1 to `length`, holds the i-th token.
struct Draft {
  int length, token;
};

// A match as one word. The greatest is the longest, then the nearest to the anchor, then the later of two.
constexpr int MATCH_LENGTH_SHIFT = 28;
constexpr u32 MATCH_NEARNESS = (1u << MATCH_LENGTH_SHIFT) - 1;
static_assert(LONGEST_MATCH < 16 && LONGEST_MATCH % 4 == 0 && ANCHORING_TOKENS <= LONGEST_MATCH);

DEVICE u32 pack_match(int length, int source, int anchor) {
  u32 distance = source >= anchor ? 2 * (source - anchor) : 2 * (anchor - source) + 1;
  return u32(length) << MATCH_LENGTH_SHIFT | (MATCH_NEARNESS - distance);
}

DEVICE void unpack_match(u32 match, DraftState& state) {
  int distance = MATCH_NEARNESS - (match & MATCH_NEARNESS);
  state.length = match >> MATCH_LENGTH_SHIFT;
  state.source = !state.length ? 0 : state.anchor + (distance & 1 ? -(distance >> 1) : distance >> 1);
}

// The best match among this thread's share of the history, which must be aligned to 16 bytes.
DEVICE u32 scan_history(const int* history, int size, int anchor, int thread) {
  constexpr int SHARE = 8;
  constexpr u32 NO_TOKEN = ~0u;
  u32 ending[LONGEST_MATCH], best = 0;  // the newest token first
#pragma unroll
  for (int back = 0; back < LONGEST_MATCH; back++) ending[back] = back < size ? history[size - 1 - back] : NO_TOKEN - 1;
#pragma unroll 1
  for (int first = thread * SHARE; first < size - 1; first += WORKER_THREADS * SHARE) {
    // All are loaded before any is compared, so that there is one wait for memory.
    uint4 fours[(LONGEST_MATCH + SHARE) / 4];
#pragma unroll
    for (int index = 0; index < (LONGEST_MATCH + SHARE) / 4; index++) {
      int start = first - LONGEST_MATCH + 4 * index;
      fours[index] = {NO_TOKEN, NO_TOKEN, NO_TOKEN, NO_TOKEN};
      if (start >= 0 && start < size) fours[index] = *(const uint4*)(history + start);
    }
#pragma unroll
    for (int offset = 0; offset < SHARE; offset++) {
      int source = first + offset + 1, length = 0;
      bool matches = source < size;
#pragma unroll
      for (int back = 0; back < LONGEST_MATCH; back++) {
        int index = LONGEST_MATCH + offset - back;
        matches &= word_of(fours[index / 4], index % 4) == ending[back];
        length += matches;
      }
      best = greater(best, pack_match(length, source, anchor));
    }
  }
  return best;
}

// Moves trust and the anchor by the `fresh` tokens that end the history, and says how many of them were guessed.
DEVICE int learn(const int* history, int size, int fresh, DraftState& state, int lane) {
  bool is_judged = state.length && lane < fresh;
  u32 votes = warp_votes(is_judged && history[state.source + lane] == history[size - fresh + lane]);
  int right = count_bits(votes & ~(votes + 1));
#pragma unroll 1
  for (int token = 0; token < right; token++) state.trust += u32(FULL_TRUST - 1 - state.trust) / TRUST_PACE;
  if (state.length && right < fresh) state.trust -= u32(state.trust) / TRUST_PACE;
  if (right && state.length + right >= ANCHORING_TOKENS) state.anchor = state.source + right;
  return right;
}

// For one thread of each block. All blocks write the same word, and each reads only what it has itself written.
DEVICE void note_token(const Request& request, int yielded, int token) {
  post((u32*)request.history + request.history_length + yielded, u32(token));
}

// For all workers together, once `yielded` tokens have been noted. It learns from those, so it must be called before
// every pass, even if `most` is 0.
DEVICE Draft find_draft(AnyWorker& worker, int request_index, int yielded, int most) {
  const Request& request = worker.launch.requests[request_index];
  const int* history = request.history;
  Drafter& drafter = worker.plan().drafters[request_index];
  DraftState state = drafter.state;
  int size = request.history_length + yielded, fresh = yielded - drafter.learnt_tokens;
  int right = learn(history, size, fresh, state, worker.lane);

  // The host has made the first search. After it, nothing can beat a longest match that goes on at the anchor.
  bool is_settled = !fresh || (right == fresh && state.length + right >= LONGEST_MATCH);
  u32 best = is_settled ? pack_match(lesser(state.length + right, LONGEST_MATCH), state.source + right, state.anchor)
                        : scan_history(history, size, state.anchor, worker.thread);
  auto& warp_best = worker.shared.lasting.warp_best[0];
  best = warp_max(best);
  worker.sync();  // all have read the drafter, and the last search's maxima
  if (worker.lane == 0) warp_best[worker.warp] = best;
  worker.sync();
  for (u64 other : warp_best) best = greater(best, u32(other));
  unpack_match(best, state);
  if (worker.thread == 0) drafter = {state, yielded};

  int table = (worker.launch.request_count > 1) * TRUST_LEVELS + u32(state.trust) * TRUST_LEVELS / FULL_TRUST;
  // A copy that runs into the end of the history goes on with what it has just written.
  int token = history[state.source + u32(worker.thread - 1) % MOST_DRAFTS % (size - state.source)];
  return {lesser<int>(most, request.draft_worth[table * (LONGEST_MATCH + 1) + state.length]), token};
}
