// How ranks hand values to each other: each writes tagged words into every rank's memory, and polls only its own.
//
// A word carries its own tag and depends on no other write, so system-scope stores and loads need no fence. Every word
// that a rank is sent, it also waits for. Nothing is therefore on its way once a launch has ended.
#pragma once
#include "roles.cuh"

// A sub-block's output comes in parts, one from each lane of each rank.
constexpr int PARTS = RANKS * SLICES;

// Lanes drift apart by several layers, so each layer has its own words, with one tag for each pass: all lanes meet to
// choose the token. Other models wait for every sum, so attention and MLP taking turns is enough.
template <class Shape> struct PartOutputs {
  alignas(128) u32 words[MODEL_LANES ? LAYERS + 1 : 1][2][PARTS > 1 ? Shape::ROWS * PARTS * HIDDEN_SIZE : 1];
};

// One rank's inboxes.
struct Links {
  PerShape<PartOutputs<Lone>, PartOutputs<Many>> outputs;
  BallotBoxes<RANKS> ballots;
  alignas(128) u32 weights_above[2][WARPS * RANKS];
};

struct LinkTag : Tag {
  static constexpr bool CROSSES_RANKS = RANKS > 1;
};

DEVICE int rank_of(const Launch& launch) { return RANKS == 1 ? 0 : launch.rank; }
DEVICE Links& own_links(const Launch& launch) { return *(Links*)launch.links[rank_of(launch)]; }

// `first` is rank 0's word in this rank's own inbox, and the ranks' words are `stride` apart. A rank that is looped
// back plays the others too, with zeros.
template <class Word> DEVICE void send_to_ranks(const Launch& launch, Word* first, int stride, Word word) {
  if constexpr (RANKS == 1) return post(first, word);
  long offset = (char*)first - (char*)&own_links(launch);
#pragma unroll
  for (int peer = 0; peer < RANKS; peer++)
    post_to_peer((Word*)((char*)launch.links[peer] + offset) + (IS_LOOPED_BACK ? peer : launch.rank) * stride,
                 IS_LOOPED_BACK && peer ? Word(word & Tag::MASK) : word);
}

// The rest serves one GPU that stands in for several.

// A rank that is looped back does not look at a word until it would have crossed a link.
DEVICE bool has_crossed(const Launch& launch, u32 sent_cycle) {
  return !IS_LOOPED_BACK || !warp_any(cycle_count() - sent_cycle < launch.delay_cycles);
}

DEVICE void await_crossing(const Launch& launch, u32 sent_cycle) {
  while (!has_crossed(launch, sent_cycle)) {
  }
}

// Ranks that share a grid would keep in step, which real ones need not. This holds a warp up for a random time.
DEVICE void dawdle(const Launch& launch) {
  if constexpr (GRID_RANKS > 1) {
    u32 start = from_lane(cycle_count(), 0), cycles = u64(scramble(start)) * launch.delay_cycles >> 32;
    while (warp_any(cycle_count() - start < cycles)) {
    }
  }
}
