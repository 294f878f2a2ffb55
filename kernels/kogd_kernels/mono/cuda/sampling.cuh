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
DEVICE Winner count_ballots(AnyWorker& worker, const BallotBox<VOTERS>& box, TagKind tag) {
  auto ballot_inbox = inbox_for<VOTERS>(worker, box.ballots, tag),
       logit_inbox = inbox_for<VOTERS>(worker, box.logits, tag);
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

// The best ballot, in each lane of the warp, among every STRIDE-th of this block's ids from `first` on.
template <int STRIDE, class Shape, class Score>
DEVICE u64 best_of(Worker<Shape>& worker, int row, int first, Score score) {
  Range ids = own_ids(worker);
  u64 best = Ballot::of(minus_infinity(), 0).word;
  for (int id = ids.begin + first; id < ids.end; id += STRIDE)
    best = greater(best, Ballot::of(score(worker.scratch.logits[row][id - ids.begin], id), id).word);
  return warp_max(best);
}

// The best of all blocks' ballots: first among a rank's blocks, then among the ranks. One thread of each `casts`.
template <class Shape>
DEVICE Winner vote(Worker<Shape>& worker, int row, Ballot best, bool yields, bool casts, Rounds round, int box_index) {
  auto [tag, side] = round;
  auto& box = worker.exchange().ballots[side][box_index];
  if (casts) {
    int block = worker.slice.index_in_grid();
    Winner own{best, worker.scratch.logits[row][greater(best.id() - own_ids(worker).begin, 0)], yields};
    post(box.ballots + block, own.sent_ballot(tag)), post(box.logits + block, own.sent_logit(tag));
  }
  Winner winner = count_ballots(worker, box, tag);
  if constexpr (RANKS == 1) return winner;

  auto& ranks_box = own_links(worker.launch).ballots[side][box_index];
  dawdle(worker.launch);
  if (casts && speaks_for_rank(worker)) {
    send_to_ranks(worker.launch, ranks_box.ballots, 1, winner.sent_ballot(tag));
    send_to_ranks(worker.launch, ranks_box.logits, 1, winner.sent_logit(tag));
  }
  await_crossing(worker.launch, cycle_count());
  return count_ballots(worker, ranks_box, LinkTag{tag});
}

// The id with the best `score(logit, id)` in the whole vocabulary.
template <class Shape, class Score> DEVICE Winner elect(Worker<Shape>& worker, int row, bool yields, Score score) {
  Rounds round = worker.counters.ballots;
  worker.counters.ballots.advance();
  u64 best = best_of<WORKER_THREADS>(worker, row, worker.thread, score);
  auto& warp_best = worker.shared.lasting.warp_best[round.side];
  if (worker.lane == 0) warp_best[worker.warp] = best;
  worker.sync();
  for (u64 other : warp_best) best = greater(best, other);
  return vote(worker, row, {best}, yields, worker.thread == 0, round, ROWS);
}

// Finds each row's best logit, for `row_winners`. Many rows do so all at once, a warp for each, used or not.
template <class Shape> DEVICE void elect_rows(Worker<Shape>& worker, bool yields) {
  auto plain = [](float logit, int) { return logit; };
  Winner* winners = worker.shared.lasting.row_winners;
  if constexpr (Shape::IS_LONE) {
    Winner winner = elect(worker, 0, yields, plain);
    if (worker.thread == 0) winners[0] = winner;
  } else {
    if (worker.warp < ROWS) {
      int row = lesser(worker.warp, worker.row_count() - 1);
      Ballot best{best_of<LANES>(worker, row, worker.lane, plain)};
      Winner winner = vote(worker, row, best, yields, worker.lane == 0, worker.counters.row_ballots, worker.warp);
      if (worker.lane == 0) winners[worker.warp] = winner;
    }
    worker.counters.row_ballots.advance();
  }
  worker.sync();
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
    // Enough to come down to the rounding of a float32 logit at the highest temperature. Only ties need them all.
    constexpr int ROUNDS = 15;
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
