// A mixture of experts. Side by side, a pass's experts are one wide MLP, which all blocks share evenly. Each row takes
// from it only the columns of its own experts.
#pragma once
#include "program.cuh"

// The experts that the pass's rows have chosen, each once.
template <class Shape> struct Chosen {
  const typename Shape::Scratch& scratch;

  DEVICE int count() const { return Shape::IS_LONE ? CHOSEN_EXPERTS : from_lane(scratch.expert_count, 0); }
  DEVICE u32 operator[](u32 index) const { return scratch.experts[lesser<u32>(index, Shape::MOST_EXPERTS - 1)]; }
};

// Their gate and up rows, one expert after the other.
template <class Shape> struct ExpertRows : Matrix<LayerFormat, Shape::MOST_EXPERTS * 2 * MLP_SIZE, HIDDEN_SIZE> {
  static constexpr bool HAS_SEAMS = true;
  Chosen<Shape> chosen;

  DEVICE int outputs() const { return chosen.count() * GateUpMatrix::OUTPUTS; }
  DEVICE const char* end_of_run(Range) const { return nullptr; }

  DEVICE void copy(StreamWriter& stream, u32 output, int height, int column, int width) const {
    GateUpMatrix matrix = GateUpMatrix{this->weights}.in_stack(chosen[output / GateUpMatrix::OUTPUTS]);
    matrix.copy(stream, output % GateUpMatrix::OUTPUTS, height, column, width);
  }
};

// Their down projections' columns. An expert's rows are short, but a run of them is contiguous: that is a panel.
template <class Shape> struct ExpertColumns : Matrix<LayerFormat, HIDDEN_SIZE, Shape::MOST_EXPERTS * MLP_SIZE> {
  static constexpr int PANEL_COLUMNS = MLP_SIZE;
  Chosen<Shape> chosen;

  DEVICE int columns() const { return chosen.count() * MLP_SIZE; }
  DEVICE const char* end_of_run(Range) const { return nullptr; }

  DEVICE void copy(StreamWriter& stream, int output, int height, u32 column, u32 width) const {
    DownMatrix stack{this->weights}, mine = stack.in_stack(chosen[column / MLP_SIZE + stream.lane]);
    stream.copy(stack.row(output), LayerFormat::bytes(height, MLP_SIZE), width / MLP_SIZE, mine.row(0) - stack.row(0));
  }
};

// One warp chooses one row's experts. Lane i calls `announce` with the i-th, before the shares are worked out.
template <class Shape, class Announce>
DEVICE void choose_experts(Worker<Shape>& worker, const Layer<Shape>& layer, Mailbox scores, Announce announce) {
  constexpr int LOADS = divide_up(greater(EXPERTS, 1), LANES);
  // A row that the pass does not use takes the last one's experts, so that its words are written at no further cost.
  int lane = worker.lane, row_index = lesser(worker.warp, worker.row_count() - 1);
  Inbox<u32, LOADS> inbox{scores.tag};
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    inbox.expect(load, scores.words + row_index * EXPERTS + load * LANES + lane, load * LANES + lane < EXPERTS);
  await(worker.watchdog, inbox);

  // The expert takes the tag's place in its score, so that ties go to the first.
  static_assert(MAX_EXPERTS <= Tag::MASK + 1);
  u32 keys[LOADS], mine = 0;
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    u32 expert = load * LANES + lane;
    keys[load] = expert < EXPERTS ? (ordered_bits(untagged(inbox.words[load])) | Tag::MASK) - expert : 0;
  }
#pragma unroll
  for (int rank = 0; rank < CHOSEN_EXPERTS; rank++) {
    u32 best = 0;
#pragma unroll
    for (u32 key : keys) best = greater(best, key);
    best = warp_max(best);
    if (lane == rank) mine = best;
#pragma unroll
    for (u32& key : keys) key = key == best ? 0 : key;
  }
  u32 expert = lesser<u32>(~mine & Tag::MASK, EXPERTS - 1);  // whatever NaN scores do to the order, it must exist
  announce(expert);

  float score = untagged(bits_of(from_ordered_bits(mine))), top = float_of(from_lane(bits_of(score), 0));
  float weight = lane < CHOSEN_EXPERTS ? fast_exp2((score - top) * LOG2_E) : 0, total = weight;
  if constexpr (!RENORMALISE)
    total = sum_of<LOADS>([&](int load) {
      return load * LANES + lane < EXPERTS ? fast_exp2((untagged(inbox.words[load]) - top) * LOG2_E) : 0;
    });
  total = sum_lanes(total);
  if (lane >= CHOSEN_EXPERTS) return;
  worker.scratch.expert_shares[worker.warp][lane] = fast_divide(weight, total);
  if (worker.slice.index == Shape::BLOCKS - 1 && row_index == worker.warp) {
    const Row& row = worker.plan().rows[row_index];
    u64 page = u64(layer.index) * worker.launch.page_count + row.pages[u32(row.position) / PAGE_TOKENS];
    worker.launch.routes[(page * PAGE_TOKENS + u32(row.position) % PAGE_TOKENS) * CHOSEN_EXPERTS + lane] = expert;
  }
}

// Lists the experts that have a place in any row. For one warp.
template <class Shape> DEVICE void list_experts(Worker<Shape>& worker) {
  int count = 0;
#pragma unroll
  for (int first = 0; first < EXPERTS; first += LANES) {
    int expert = first + worker.lane;
    bool is_chosen = expert < EXPERTS && *(const u64*)worker.scratch.expert_places[expert];
    u32 votes = warp_votes(is_chosen);
    if (is_chosen) worker.scratch.experts[count + count_bits(votes & ((1u << worker.lane) - 1))] = expert;
    count += count_bits(votes);
  }
  if (worker.lane == 0) worker.scratch.expert_count = count;
}

// Every block repeats the choice, which is cheaper than another hand-over. For a lone row only the first warp does:
// the others learn of it through the weights that arrive.
template <class Shape> DEVICE void route(Worker<Shape>& worker, const Layer<Shape>& layer, Mailbox scores) {
  auto& scratch = worker.scratch;
  u64* routed = &worker.stream.ring.routed;
  worker.enter(PHASE_ROUTE);
  if constexpr (Shape::IS_LONE) {
    if (worker.warp) return;
    choose_experts(worker, layer, scores, [&](u32 expert) {
      if (worker.lane < CHOSEN_EXPERTS) scratch.experts[worker.lane] = expert;
      barrier_arrive(routed);
    });
  } else {
    for (int expert = worker.thread; expert < EXPERTS; expert += WORKER_THREADS) *(u64*)scratch.expert_places[expert] = 0;
    worker.sync();
    if (worker.warp < Shape::ROWS)
      choose_experts(worker, layer, scores, [&](u32 expert) {
        if (worker.lane < CHOSEN_EXPERTS) scratch.expert_places[expert][worker.warp] = worker.lane + 1;
      });
    worker.sync();
    if (worker.warp == 0) list_experts(worker), barrier_arrive(routed);
    worker.sync();
  }
}

// Until the router has decided there is nothing to stream, so the start of the next layer is fetched into L2.
template <class Shape> DEVICE void route(Loader<Shape>& loader, const Layer<Shape>& layer, Mailbox) {
  Signal routed = loader.stream.next_route();
  QkvMatrix next = QkvMatrix{layer.model.qkv}.in_stack(lesser(layer.stacked + 1, LAYERS - 1));
  prefetch_share(loader, next, routed, ROUTE_PREFETCH_BYTES);
  loader.stream.await_workers(routed);
}

template <class Role, class Shape, class End>
DEVICE void experts_block(Role& role, const Layer<Shape>& layer, End end) {
  // Every block reads the scores, so every block must have outputs on which their next writers depend.
  static_assert(HIDDEN_SIZE / Shape::RESIDUAL_UNIT >= Shape::BLOCKS);
  const Launch& model = layer.model;
  Mailbox scores{layer.buffers.router_scores, layer.tag};
  multiply<PHASE_ROUTER_WAIT>(role, Matrix<SixteenBit, EXPERTS, HIDDEN_SIZE>{model.router}.in_stack(layer.stacked),
                              layer.normed_mlp_input(), Send<EXPERTS>{{}, scores});
  route(role, layer, scores);
  if (role.has_stopped()) return;
  Chosen<Shape> chosen{role.scratch};
  multiply<PHASE_GATE_UP_WAIT>(
      role, ExpertRows<Shape>{{GateUpMatrix{model.gate_up}.in_stack(layer.stacked * EXPERTS).weights}, chosen},
      layer.normed_mlp_input(), Gate{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(
      role, ExpertColumns<Shape>{{DownMatrix{model.down}.in_stack(layer.stacked * EXPERTS).weights}, chosen},
      layer.gated(), end);
}
