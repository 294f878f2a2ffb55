// What blocks and ranks send each other to choose a token.
#pragma once
#include "exchange.cuh"

// A score and an id in one word whose order is the scores', with ties going to the lower id. Below them are the
// host's wish that the launch end, and the tag.
struct Ballot {
  static constexpr u32 YIELD_BIT = Tag::MASK + 1, ID_SHIFT = 32 - ID_BITS;
  static_assert(YIELD_BIT << 1 == 1u << ID_SHIFT);
  u64 word;

  static DEVICE Ballot of(float score, int id) { return {u64(ordered_bits(score)) << 32 | ~u32(id) << ID_SHIFT}; }
  DEVICE int id() const { return ~u32(word) >> ID_SHIFT; }
};

struct Winner {
  Ballot ballot;
  float logit;
  bool yields;

  DEVICE u64 sent_ballot(Tag tag) const { return ballot.word | yields * Ballot::YIELD_BIT | tag.bits; }
  DEVICE u64 sent_logit(Tag tag) const { return u64(bits_of(logit)) << 32 | tag.bits; }
};

template <int VOTERS> struct BallotBox {
  alignas(128) u64 ballots[VOTERS];
  alignas(128) u64 logits[VOTERS];
};

// For each side of a `Rounds`: a box for each of many rows, and a last one for elections that a whole block joins in.
template <int VOTERS> using BallotBoxes = BallotBox<VOTERS>[2][ROWS + 1];
