// Chooses each row's next token from logits that stay spread over the blocks. All blocks reach the same choice.
// It follows the engine's `_sampling.py`, with the same random numbers.
#pragma once
#include "outputs.cuh"

// The ids whose logits this block holds.
template <class Shape> DEVICE Range own_ids(const Worker<Shape>& worker) {
  Range share = worker.slice.share(Shape::SLICE_IDS);
  return {worker.slice.number * Shape::SLICE_IDS + share.begin, worker.slice.number * Shape::SLICE_IDS + share.end};
}

// The head's output: keeps this block's logits in shared memory, without the ids that are not allowed.
struct KeepLogits : Output {
  template <class Shape> DEVICE void finish(Worker<Shape>& worker, Product product) const {
    if (!product.exists) return;
    const Row& row = worker.launch.rows[product.row];
    int id = worker.slice.number * Shape::SLICE_IDS + product.index, state = of_row(worker.healing_states, product.row);
    if (row.logits) row.logits[u64(worker.pass) * VOCABULARY_SIZE + id] = product.value;
    bool is_allowed =
        id < row.id_limit && (state == HEALING_FREE || row.healing[state * VOCABULARY_SIZE + id] != HEALING_FORBIDDEN);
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
};

struct Winner {
  int id;
  float logit;
  bool yields;
};

DEVICE u64 warp_max(u64 word) {
  u32 high = warp_max(u32(word >> 32));
  return u64(high) << 32 | warp_max(u32(word >> 32) == high ? u32(word) : 0u);
}

// Expects one word from every block.
template <class Word, class Shape> DEVICE auto inbox_for_blocks(Worker<Shape>& worker, const Word* words, Tag tag) {
  constexpr int LOADS = divide_up(Shape::GRID_BLOCKS, LANES);
  Inbox<Word, LOADS> inbox{tag};
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    inbox.expect(load, words + load * LANES + worker.lane, load * LANES + worker.lane < Shape::GRID_BLOCKS);
  return inbox;
}

// The id with the best `score(logit, id)` in the whole vocabulary. Only the first block's `yields` counts: blocks
// that read the host's flag for themselves could disagree, and those that stayed would wait for those that left.
template <class Shape, class Score> DEVICE Winner elect(Worker<Shape>& worker, int row, bool yields, Score score) {
  Range ids = own_ids(worker);
  u64 best = Ballot::of(minus_infinity(), 0).word;
  for (int id = ids.begin + worker.thread; id < ids.end; id += WORKER_THREADS)
    best = greater(best, Ballot::of(score(worker.scratch.logits[row][id - ids.begin], id), id).word);
  best = warp_max(best);

  auto [tag, side] = worker.best_rounds;
  worker.best_rounds.advance();
  if (worker.lane == 0) worker.scratch.warp_best[side][worker.warp] = best;
  worker.sync();
  u64 *ballots = worker.exchange.best_tokens[side], *logits = worker.exchange.best_logits[side];
  if (worker.thread == 0) {
    for (u64 other : worker.scratch.warp_best[side]) best = greater(best, other);
    float logit = worker.scratch.logits[row][greater(Ballot{best}.id() - ids.begin, 0)];
    post(ballots + worker.slice.index_in_grid(), best | yields * Ballot::YIELD_BIT | tag.bits);
    post(logits + worker.slice.index_in_grid(), u64(bits_of(logit)) << 32 | tag.bits);
  }
  auto ballot_inbox = inbox_for_blocks(worker, ballots, tag), logit_inbox = inbox_for_blocks(worker, logits, tag);
  await(worker.watchdog, ballot_inbox, logit_inbox);
  u32 logit_bits = 0;
  best = 0;
#pragma unroll
  for (int load = 0; load < divide_up(Shape::GRID_BLOCKS, LANES); load++)
    if (ballot_inbox.words[load] > best) best = ballot_inbox.words[load], logit_bits = logit_inbox.words[load] >> 32;
  u64 winner = warp_max(best);
  bool verdict = from_lane(u32(ballot_inbox.words[0]), 0) & Ballot::YIELD_BIT;
  return {Ballot{winner}.id(), float_of(warp_max(best == winner ? logit_bits : 0u)), verdict};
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
    auto [tag, side] = worker.weight_rounds;
    worker.weight_rounds.advance();
    Mailbox mailbox{worker.exchange.weights_above[side] + worker.warp * Shape::GRID_BLOCKS, tag};
    if (worker.lane == 0) mailbox.send(worker.slice.index_in_grid(), weight);
    auto inbox = inbox_for_blocks(worker, mailbox.words, tag);
    await(worker.watchdog, inbox);
    weight = 0;
#pragma unroll
    for (u32 word : inbox.words) weight += untagged(word);
    weight = sum_lanes(weight);
    if (worker.lane == 0) worker.scratch.weights_above[side][worker.warp] = weight;
    worker.sync();
    return worker.scratch.weights_above[side];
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

DEVICE u32 scramble(u32 word) {
  word = ((word >> 16) ^ word) * 0x45d9f3b;
  word = ((word >> 16) ^ word) * 0x45d9f3b;
  return (word >> 16) ^ word;
}

// Top-k, then top-p among those, then a Gumbel-max draw.
//
// Finding top-p's cut would take many rounds, so the draw comes first. If the winner turns out to be outside, so is
// everything below it, and the draw is repeated above it. The noise stays the same, so the last winner is exactly the
// one that a draw among the kept tokens would give.
template <class Shape> DEVICE int sample(Worker<Shape>& worker, int row_index, Winner best) {
  const Row& row = worker.launch.rows[row_index];
  Scales<Shape> scales{worker, row_index, best.logit};
  float top_k_limit = fmaxf(128, 32 * row.temperature);  // the noise spans under 20 temperatures: none deeper can win
  if (row.top_k) top_k_limit = scales.limit_for(row.top_k, top_k_limit);

  u32 key = scramble(row.seed_word ^ scramble(row.position + worker.pass));
  float limit = top_k_limit;
  // A draw that fails halves, on average, the weight that is left, so the last draws are never needed.
  constexpr int DRAWS = 64;
#pragma unroll 1
  for (int draw = 0; draw < DRAWS; draw++) {
    Winner drawn = elect(worker, row_index, false, [&](float logit, int id) {
      float depth = best.logit - logit;
      if (!(depth < limit)) return minus_infinity();
      float uniform = (float(scramble(scramble(id) ^ key) >> 9) + 0.5f) / (1 << 23);
      return -depth / row.temperature - logf(-logf(uniform));
    });
    if (row.top_p >= 1) return drawn.id;
    limit = best.logit - drawn.logit;
    const float* weights = scales.weigh_above(worker.warp ? limit : top_k_limit, LOG2_E / row.temperature);
    if (weights[1] == 0 || weights[1] < row.top_p * weights[0]) return drawn.id;
  }
  return best.id;
}

// Reading host memory takes microseconds, so this is asked before the head and used after it.
template <class Shape> DEVICE int read_yield_flag(Worker<Shape>& worker) {
  return worker.slice.index_in_grid() == 0 && worker.thread == 0 ? peek_host(worker.launch.yield_flag) : 0;
}

template <class Shape> DEVICE int read_yield_flag(Loader<Shape>&) { return 0; }

// Ends a pass: chooses the tokens and sends them to the host. True if the launch is over.
template <class Shape> DEVICE bool finish_pass(Worker<Shape>& worker, int yield_flag) {
  worker.enter(PHASE_SAMPLE);
  worker.sync();
  bool is_over = false;
#pragma unroll
  for (int index = 0; index < Shape::ROWS; index++) {
    const Row& row = worker.launch.rows[index];
    Winner best = elect(worker, index, yield_flag, [](float logit, int) { return logit; });
    int token = row.temperature > 0 ? sample(worker, index, best) : best.id;
    if (sync_threads_any<WORKER_THREADS>(worker.watchdog.gave_up())) return true;
    if (worker.pass < row.forced_count) token = row.forced_ids[worker.pass];
    if (worker.slice.index_in_grid() == 0 && worker.thread == 0) post_to_host(row.tokens + worker.pass, token);

    worker.tokens[index] = token;
    int& state = worker.healing_states[index];
    // Only a forced id can be a forbidden one, and it ends healing too.
    if (state != HEALING_FREE) state = lesser<int>(row.healing[state * VOCABULARY_SIZE + token], HEALING_FREE);
    is_over |= best.yields;
#pragma unroll
    for (int stop_id : row.stop_ids) is_over |= token == stop_id;
  }
  return warp_any(is_over);
}

template <class Shape> DEVICE bool finish_pass(Loader<Shape>& loader, int) { return loader.stream.is_closed; }
