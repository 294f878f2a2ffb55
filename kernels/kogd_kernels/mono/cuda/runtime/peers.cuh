// Tensor-parallel communication: each rank stores tagged words into every rank's memory, and polls only its own.
//
// A word carries its own tag and depends on no other write, so system-scope relaxed stores and loads need no fence. A
// rank waits for every word that it is sent, so nothing is still in flight once a launch has ended.
#pragma once
#include "runtime/roles.cuh"

// A sub-block's output is a sum of partials, one from each slice of each rank.
constexpr int PARTIALS = RANKS * SLICES;

// A Laneformer's lanes drift apart by several layers and synchronise only to sample, so each layer has its own words,
// with one tag a pass. Other models wait for every all-reduce, so one buffer for attention and one for the MLP suffice.
template <class Shape> struct PartialSums {
  alignas(128) u32 words[LANEFORMER_LANES ? LAYERS + 1 : 1][2][PARTIALS > 1 ? Shape::ROWS * PARTIALS * HIDDEN_SIZE : 1];
};

// The memory of one rank into which all ranks write.
struct PeerBuffer {
  PerShape<PartialSums<SingleRow>, PartialSums<MultiRow>> outputs;
  CandidateBuffers<RANKS> candidates;
  alignas(128) u32 masses[2][WARPS * RANKS];
};

struct PeerTag : Tag {
  static constexpr bool CROSSES_RANKS = RANKS > 1;
};

DEVICE int rank_of(const Launch& launch) { return RANKS == 1 ? 0 : launch.rank; }
DEVICE PeerBuffer& own_buffer(const Launch& launch) { return *(PeerBuffer*)launch.peer_buffers[rank_of(launch)]; }

// `first` is rank 0's word in this rank's own buffer, and the ranks' words are `stride` apart. In loopback mode, one
// rank also writes the other ranks' words, as zeros.
template <class Word> DEVICE void send_to_ranks(const Launch& launch, Word* first, int stride, Word word) {
  if constexpr (RANKS == 1) return store_relaxed(first, word);
  long offset = (char*)first - (char*)&own_buffer(launch);
#pragma unroll
  for (int peer = 0; peer < RANKS; peer++)
    store_to_peer((Word*)((char*)launch.peer_buffers[peer] + offset) + (IS_LOOPED_BACK ? peer : launch.rank) * stride,
                  IS_LOOPED_BACK && peer ? Word(word & Tag::MASK) : word);
}

// The rest of this file is for one GPU that simulates several.

// In loopback mode, a rank does not read a word until the simulated latency of the GPU interconnect has passed.
DEVICE bool link_delay_is_over(const Launch& launch, u32 sent_cycle) {
  return !IS_LOOPED_BACK || !warp_any(cycle_count() - sent_cycle < launch.delay_cycles);
}

DEVICE void await_link_delay(const Launch& launch, u32 sent_cycle) {
  while (!link_delay_is_over(launch, sent_cycle)) {
  }
}

// Ranks that share a grid would keep in step, which real ones need not. This delays a warp for a random time.
DEVICE void random_delay(const Launch& launch) {
  if constexpr (GRID_RANKS > 1) {
    u32 start = shuffle(cycle_count(), 0), cycles = u64(hash_word(start)) * launch.delay_cycles >> 32;
    while (warp_any(cycle_count() - start < cycles)) {
    }
  }
}
