// The messages of the argmax over the vocabulary, which is reduced across blocks and then across ranks.
#pragma once
#include "runtime/exchange.cuh"

// A score and a token id in one word that sorts by score, with ties going to the lower id. The lowest bits are left for
// the host's stop flag and the tag.
struct Candidate {
  static constexpr u32 STOP_BIT = Tag::MASK + 1, ID_SHIFT = 32 - ID_BITS;
  static_assert(STOP_BIT << 1 == 1u << ID_SHIFT);
  u64 word;

  static DEVICE Candidate of(float score, int id) { return {u64(ordered_bits(score)) << 32 | ~u32(id) << ID_SHIFT}; }
  DEVICE int id() const { return ~u32(word) >> ID_SHIFT; }
};

struct Argmax {
  Candidate candidate;
  float logit;
  bool must_stop;

  DEVICE u64 tagged_candidate(Tag tag) const { return candidate.word | must_stop * Candidate::STOP_BIT | tag.bits; }
  DEVICE u64 tagged_logit(Tag tag) const { return u64(bits_of(logit)) << 32 | tag.bits; }
};

template <int SENDERS> struct CandidateBuffer {
  alignas(128) u64 candidates[SENDERS];
  alignas(128) u64 logits[SENDERS];
};

// Double-buffered (see `Rounds`): one for each row of a multi-row pass, and a last one for a block-wide argmax.
template <int SENDERS> using CandidateBuffers = CandidateBuffer<SENDERS>[2][ROWS + 1];
