// Chooses each row's next token from logits that stay spread over the blocks and ranks. All reach the same choice.
// It follows the engine's `_sampling.py`, with the same random numbers.
#pragma once
#include "links.cuh"
#include "outputs.cuh"

DEVICE int first_slice_id(const AnyWorker& worker) {
  return rank_of(worker.launch) * HEAD_ROWS + worker.slice.number * SLICE_IDS;
}

// The ids whose logits this block holds. The last rank's may run past the vocabulary.
DEVICE Range own_ids(const AnyWorker& worker) {
  Range share = worker.slice.share(SLICE_IDS);
  return {first_slice_id(worker) + share.begin, first_slice_id(worker) + share.end};
}

// The head's output: keeps this block's logits in shared memory, without the ids that are not allowed.
struct KeepLogits : Output {
  template <class Shape> DEVICE void finish(Worker<Shape>& worker, Product product) const {
    if (!product.exists || product.row >= worker.row_count()) return;
    const Row& row = worker.plan().rows[product.row];
    const Request& request = worker.request_of(row);
    int id = first_slice_id(worker) + product.index, state = row.healing_state;
    if (request.logits && id < VOCABULARY_SIZE)
      request.logits[u64(row.position - request.position) * VOCABULARY_SIZE + id] = product.value;
    bool is_allowed = id < request.id_limit &&
                      (state == HEALING_FREE || request.healing[state * VOCABULARY_SIZE + id] != HEALING_FORBIDDEN);
    worker.scratch.logits[product.row][id - own_ids(worker).begin] = is_allowed ? product.value : minus_infinity();
  }
};

// A score and an id in one word whose order is the scores', with ties going to the lower id. Below them are the
// host's wish that the launch end, and the tag.
struct Ballot {
  static constexpr u32 YIELD_BIT = Tag::MASK + 1, ID_SHIFT = 32 - ID_BITS;
  static_assert(YIELD_BIT << 1 == 1u << ID_SHIFT);
  u64 word;

  static DEVICE Ballot of(float score, int id) { return {u64(ordered_bits(score)) << 32 | ~u32(id) << ID_SHIFT}; }
  DEVICE int id() const { return ~u32(word) >> ID_SHIFT; }
  DEVICE u64 sent(bool yields, Tag tag) const { return word | yields * YIELD_BIT | tag.bits; }
};

struct Winner {
  Ballot ballot;
  float logit;
  bool yields;

  DEVICE u64 sent_logit(Tag tag) const { return u64(bits_of(logit)) << 32 | tag.bits; }
};

DEVICE u64 warp_max(u64 word) {
  u32 high = warp_max(u32(word >> 32));
  return u64(high) << 32 | warp_max(u32(word >> 32) == high ? u32(word) : 0u);
}

// Expects one word from each voter: a block, or a rank.
template <int VOTERS, class Word, class TagKind>
DEVICE auto inbox_for(AnyWorker& worker, const Word* words, TagKind tag) {
  constexpr int LOADS = divide_up(VOTERS, LANES);
  Inbox<Word, LOADS, TagKind> inbox{tag};
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    inbox.expect(load, words + load * LANES + worker.lane, load * LANES + worker.lane < VOTERS);
  return inbox;
}

// Only the first voter's `yields` counts: blocks that read the host's flag for themselves could disagree, and those
// that stayed would wait for those that left.
template <int VOTERS, class TagKind>
DEVICE Winner count_ballots(AnyWorker& worker, const u64* ballots, const u64* logits, TagKind tag) {
  auto ballot_inbox = inbox_for<VOTERS>(worker, ballots, tag), logit_inbox = inbox_for<VOTERS>(worker, logits, tag);
  await(worker.watchdog, ballot_inbox, logit_inbox);
  u32 logit_bits = 0;
  u64 best = 0;
#pragma unroll
  for (int load = 0; load < divide_up(VOTERS, LANES); load++)
    if (ballot_inbox.words[load] > best) best = ballot_inbox.words[load], logit_bits = logit_inbox.words[load] >> 32;
  u64 winner = warp_max(best);
  bool verdict = from_lane(u32(ballot_inbox.words[0]), 0) & Ballot::YIELD_BIT;
  return {
      {winner >> Ballot::ID_SHIFT << Ballot::ID_SHIFT}, float_of(warp_max(best == winner ? logit_bits : 0u)), verdict};
}

// A rank that has stalled has wrong numbers. It keeps silent, so that the others stall too and report no token.
DEVICE bool speaks_for_rank(const AnyWorker& worker) {
  return worker.slice.index_in_grid() == 0 && !peek(&worker.exchange().first_stall);
}

// The id with the best `score(logit, id)` in the whole vocabulary: first among a rank's blocks, then among the ranks.
template <class Shape, class Score> DEVICE Winner elect(Worker<Shape>& worker, int row, bool yields, Score score) {
  Range ids = own_ids(worker);
  u64 best = Ballot::of(minus_infinity(), 0).word;
  for (int id = ids.begin + worker.thread; id < ids.end; id += WORKER_THREADS)
    best = greater(best, Ballot::of(score(worker.scratch.logits[row][id - ids.begin], id), id).word);
  best = warp_max(best);

  auto [tag, side] = worker.counters.ballots;
  worker.counters.ballots.advance();
  auto& warp_best = worker.shared.lasting.warp_best[side];
  if (worker.lane == 0) warp_best[worker.warp] = best;
  worker.sync();
  u64 *ballots = worker.exchange().ballots[side], *logits = worker.exchange().best_logits[side];
  int block = worker.slice.index_in_grid();
  if (worker.thread == 0) {
    for (u64 other : warp_best) best = greater(best, other);
    Winner own{{best}, worker.scratch.logits[row][greater(Ballot{best}.id() - ids.begin, 0)], yields};
    post(ballots + block, own.ballot.sent(yields, tag)), post(logits + block, own.sent_logit(tag));
  }
  Winner winner = count_ballots<RANK_BLOCKS>(worker, ballots, logits, tag);
  if constexpr (RANKS == 1) return winner;

  Links& links = own_links(worker.launch);
  dawdle(worker.launch);
  if (worker.thread == 0 && speaks_for_rank(worker)) {
    send_to_ranks(worker.launch, links.ballots[side], 1, winner.ballot.sent(winner.yields, tag));
    send_to_ranks(worker.launch, links.best_logits[side], 1, winner.sent_logit(tag));
  }
  await_crossing(worker.launch, cycle_count());
  return count_ballots<RANKS>(worker, links.ballots[side], links.best_logits[side], LinkTag{tag});
}

template <int VOTERS, class TagKind> DEVICE float sum_votes(AnyWorker& worker, const u32* words, TagKind tag) {
  auto inbox = inbox_for<VOTERS>(worker, words, tag);
  await(worker.watchdog, inbox);
  float sum = 0;
#pragma unroll
  for (u32 word : inbox.words) sum += untagged(word);
  return sum_lanes(sum);
}

// Weighs the top of one row's logits over all blocks, with no sort. A token's depth is its distance below the best.
template <class Shape> struct Scales {
  Worker<Shape>& worker;
  int row;
  float best_logit;

  // Each warp asks for the sum of 2^(-decay * depth) over the tokens above its own `limit`. All get all answers.
  DEVICE const float* weigh_above(float limit, float decay) {
    Range ids = own_ids(worker);
    float weight = 0;
#pragma unroll 6
    for (int index = worker.lane; index < ids.end - ids.begin; index += LANES) {
      float depth = best_logit - worker.scratch.logits[row][index];
      weight += depth < limit ? fast_exp2(-decay * depth) : 0;
    }
    weight = sum_lanes(weight);
    auto [tag, side] = worker.counters.weights;
    worker.counters.weights.advance();
    Mailbox mailbox{worker.exchange().weights_above[side] + worker.warp * RANK_BLOCKS, tag};
    if (worker.lane == 0) mailbox.send(worker.slice.index_in_grid(), weight);
    weight = sum_votes<RANK_BLOCKS>(worker, mailbox.words, tag);
    if constexpr (RANKS > 1) {
      u32* words = own_links(worker.launch).weights_above[side] + worker.warp * RANKS;
      if (worker.lane == 0 && speaks_for_rank(worker)) send_to_ranks(worker.launch, words, 1, tag.on(weight));
      await_crossing(worker.launch, cycle_count());
      weight = sum_votes<RANKS>(worker, words, LinkTag{tag});
    }
    auto& answers = worker.shared.lasting.weights_above[side];
    if (worker.lane == 0) answers[worker.warp] = weight;
    worker.sync();
    return answers;
  }

  // A limit, up to `deepest`, with `count` tokens above it. Each round narrows it nine times.
  DEVICE float limit_for(float count, float deepest) {
    constexpr int ROUNDS = 8;  // enough to come down to the rounding of a float32 logit; only ties need them all
    float shallowest = 0;
#pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
      float step = (deepest - shallowest) / (WARPS + 1), start = shallowest;
      const float* counts = weigh_above(fmaf(step, worker.warp + 1, start), 0);
      int too_shallow = 0;
#pragma unroll
      for (int warp = 0; warp < WARPS; warp++) too_shallow += counts[warp] < count;
      shallowest = fmaf(step, too_shallow, start);
      if (too_shallow == WARPS) continue;
      deepest = fmaf(step, too_shallow + 1, start);
      if (counts[too_shallow] == count) break;
    }
    return deepest;
  }
};

// Top-k, then top-p among those, then a Gumbel-max draw.
//
// Finding top-p's cut would take many rounds, so the draw comes first. If the winner turns out to be outside, so is
// everything below it, and the draw is repeated above it. The noise stays the same, so the last winner is exactly the
// one that a draw among the kept tokens would give.
template <class Shape> DEVICE int sample(Worker<Shape>& worker, int row_index, Winner best) {
  const Row& row = worker.plan().rows[row_index];
  const Request& request = worker.request_of(row);
  Scales<Shape> scales{worker, row_index, best.logit};
  float top_k_limit =
      fmaxf(128, 32 * request.temperature);  // the noise spans under 20 temperatures: none deeper can win
  if (request.top_k) top_k_limit = scales.limit_for(request.top_k, top_k_limit);

  u32 key = scramble(request.seed_word ^ scramble(row.position));
  float limit = top_k_limit;
  // A draw that fails halves, on average, the weight that is left, so the last draws are never needed.
  constexpr int DRAWS = 64;
#pragma unroll 1
  for (int draw = 0; draw < DRAWS; draw++) {
    Winner drawn = elect(worker, row_index, false, [&](float logit, int id) {
      float depth = best.logit - logit;
      if (!(depth < limit)) return minus_infinity();
      float uniform = (float(scramble(scramble(id) ^ key) >> 9) + 0.5f) / (1 << 23);
      return -depth / request.temperature - logf(-logf(uniform));
    });
    if (request.top_p >= 1) return drawn.ballot.id();
    limit = best.logit - drawn.logit;
    const float* weights = scales.weigh_above(worker.warp ? limit : top_k_limit, LOG2_E / request.temperature);
    if (weights[1] == 0 || weights[1] < request.top_p * weights[0]) return drawn.ballot.id();
  }
  return best.ballot.id();
}
