// A mixture of experts. Side by side, a pass's experts are one wide MLP, which all blocks share evenly. Each row takes
// from it only the columns of its own experts.
#pragma once
#include "program.cuh"

// The experts that the pass's rows have chosen, each once.
template <class Shape> struct Chosen {
  const typename Shape::Scratch& scratch;

  DEVICE int count() const { return Shape::IS_LONE ? ROW_EXPERTS : from_lane(scratch.expert_count, 0); }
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
  const u32* words = scores.words + row_index * STORED_EXPERTS;
  Inbox<u32, LOADS + 1> inbox{scores.tag};
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    inbox.expect(load, words + load * LANES + lane, load * LANES + lane < EXPERTS);
  inbox.expect(LOADS, words + EXPERTS, HAS_SHARED_EXPERT && lane == CHOSEN_EXPERTS);
  await(worker.watchdog, inbox);

  // The expert takes the last bits of its score, so that no two keys are equal and ties go to the first.
  constexpr u32 NUMBER_MASK = EXPERTS <= Tag::MASK + 1 ? Tag::MASK : MAX_EXPERTS - 1;
  u32 keys[LOADS], mine = 0, last = 0;
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    u32 expert = load * LANES + lane;
    keys[load] = expert < EXPERTS ? (ordered_bits(untagged(inbox.words[load])) | NUMBER_MASK) - expert : 0;
  }
#pragma unroll
  for (int rank = 0; rank < CHOSEN_EXPERTS; rank++) {
    // The subtraction wraps round for just the keys that are not yet taken, so the best of those comes out largest.
    u32 best[2] = {};
#pragma unroll
    for (int load = 0; load < LOADS; load++) best[load % 2] = greater(best[load % 2], keys[load] - last);
    last += warp_max(greater(best[0], best[1]));
    if (lane == rank) mine = last;
  }
  // Whatever NaN scores do to the order, the expert must exist.
  u32 expert = lane < CHOSEN_EXPERTS ? lesser<u32>(~mine & NUMBER_MASK, EXPERTS - 1) : EXPERTS;
  announce(expert);

  float score = float_of(bits_of(from_ordered_bits(mine)) & ~NUMBER_MASK), top = float_of(from_lane(bits_of(score), 0));
  float weight = lane < CHOSEN_EXPERTS ? fast_exp2((score - top) * LOG2_E) : 0, total = weight;
  if constexpr (!RENORMALISE)
    total = sum_of<LOADS>([&](int load) {
      return load * LANES + lane < EXPERTS ? fast_exp2((untagged(inbox.words[load]) - top) * LOG2_E) : 0;
    });
  total = sum_lanes(total);
  if (lane >= ROW_EXPERTS) return;
  worker.scratch.expert_shares[worker.warp][lane] =
      lane < CHOSEN_EXPERTS ? fast_divide(weight, total) : sigmoid(untagged(inbox.words[LOADS]));
  if (worker.slice.index == Shape::BLOCKS - 1 && row_index == worker.warp && lane < CHOSEN_EXPERTS) {
    const Row& row = worker.plan().rows[row_index];
    u64 page = u64(layer.index) * worker.launch.page_count + row.pages[u32(row.position) / PAGE_TOKENS];
    worker.launch.routes[(page * PAGE_TOKENS + u32(row.position) % PAGE_TOKENS) * CHOSEN_EXPERTS + lane] = expert;
  }
}

// Lists the experts that have a place in any row. For one warp.
template <class Shape> DEVICE void list_experts(Worker<Shape>& worker) {
  int count = 0;
#pragma unroll
  for (int first = 0; first < STORED_EXPERTS; first += LANES) {
    int expert = first + worker.lane;
    bool is_chosen = expert < STORED_EXPERTS && *(const u64*)worker.scratch.expert_places[expert];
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
      if (worker.lane < ROW_EXPERTS) scratch.experts[worker.lane] = expert;
      barrier_arrive(routed);
    });
  } else {
    for (int expert = worker.thread; expert < STORED_EXPERTS; expert += WORKER_THREADS)
      *(u64*)scratch.expert_places[expert] = 0;
    worker.sync();
    if (worker.warp < Shape::ROWS)
      choose_experts(worker, layer, scores, [&](u32 expert) {
        if (worker.lane < ROW_EXPERTS) scratch.expert_places[expert][worker.warp] = worker.lane + 1;
      });
    worker.sync();
    if (worker.warp == 0) list_experts(worker), barrier_arrive(routed);
    worker.sync();
  }
}

// Until the router has decided there is nothing to stream, so the start of the next layer is fetched into L2.
template <class Shape> DEVICE void route(Loader<Shape>& loader, const Layer<Shape>& layer, Mailbox) {
  Signal routed = loader.stream.next_route();
  if (layer.index + 1 < LAYERS) prefetch_layer_start(loader, layer.index + 1, routed, ROUTE_PREFETCH_BYTES);
  loader.stream.await_workers(routed);
}

template <class Role, class Shape, class End>
DEVICE void experts_block(Role& role, const Layer<Shape>& layer, End end) {
  // Every block reads the scores, so every block must have outputs on which their next writers depend.
  static_assert(HIDDEN_SIZE / Shape::RESIDUAL_UNIT >= Shape::BLOCKS);
  const Launch& model = layer.model;
  Mailbox scores{layer.buffers.router_scores, layer.tag};
  multiply<PHASE_ROUTER_WAIT>(role,
                              Matrix<SixteenBit, STORED_EXPERTS, HIDDEN_SIZE>{model.router}.in_stack(layer.stacked),
                              layer.normed_mlp_input(), Send<STORED_EXPERTS>{{}, scores});
  route(role, layer, scores);
  if (role.has_stopped()) return;
  Chosen<Shape> chosen{role.scratch};
  multiply<PHASE_GATE_UP_WAIT>(
      role, ExpertRows<Shape>{{GateUpMatrix{model.gate_up}.in_stack(layer.stacked * STORED_EXPERTS).weights}, chosen},
      layer.normed_mlp_input(), Gate{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(
      role, ExpertColumns<Shape>{{DownMatrix{model.down}.in_stack(layer.stacked * STORED_EXPERTS).weights}, chosen},
      layer.gated(), end);
}
