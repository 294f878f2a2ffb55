// Mixture of experts (MoE). The experts chosen in a pass are treated as one wide MLP, which all blocks divide evenly.
// Each row uses only the columns of its own experts.
#pragma once
#include "ops/layer.cuh"

// The distinct experts that the pass's rows have chosen.
template <class Shape> struct ChosenExperts {
  const typename Shape::Scratch& scratch;

  DEVICE int count() const { return Shape::ONE_ROW ? ROW_EXPERTS : shuffle(scratch.expert_count, 0); }
  DEVICE u32 operator[](u32 index) const { return scratch.experts[min_of<u32>(index, Shape::PASS_EXPERTS - 1)]; }
};

// The chosen experts' gate and up rows, one expert after the other.
template <class Shape> struct ExpertRows : Matrix<GateUpFormat, Shape::PASS_EXPERTS * 2 * MLP_SIZE, HIDDEN_SIZE> {
  static constexpr bool IS_GATHERED = true;
  ChosenExperts<Shape> chosen;

  DEVICE int outputs() const { return chosen.count() * GateUpMatrix::OUTPUTS; }
  DEVICE const char* end_of_run(Range) const { return nullptr; }

  DEVICE void copy(RingWriter& pipe, u32 output, int height, int column, int width) const {
    GateUpMatrix matrix = GateUpMatrix{this->weights}.in_stack(chosen[output / GateUpMatrix::OUTPUTS]);
    matrix.copy(pipe, output % GateUpMatrix::OUTPUTS, height, column, width);
  }
};

// The chosen experts' down projections, side by side. One expert's rows are short but contiguous, and form a panel.
template <class Shape> struct ExpertColumns : Matrix<DownFormat, HIDDEN_SIZE, Shape::PASS_EXPERTS * MLP_SIZE> {
  static constexpr int PANEL_COLUMNS = MLP_SIZE;
  ChosenExperts<Shape> chosen;

  DEVICE int columns() const { return chosen.count() * MLP_SIZE; }
  DEVICE const char* end_of_run(Range) const { return nullptr; }

  DEVICE void copy(RingWriter& pipe, int output, int height, u32 column, u32 width) const {
    DownMatrix stack{this->weights}, mine = stack.in_stack(chosen[column / MLP_SIZE + pipe.lane]);
    pipe.copy(stack.row(output), DownFormat::bytes(height, MLP_SIZE), width / MLP_SIZE, mine.row(0) - stack.row(0));
  }
};

// Top-k routing of one row by one warp. Lane i calls `announce` with the i-th expert, before the weights are computed.
template <class Shape, class Announce>
DEVICE void choose_experts(Consumer<Shape>& consumer, const Layer<Shape>& layer, Mailbox scores, Announce announce) {
  constexpr int LOADS = ceil_div(max_of(EXPERTS, 1), WARP_SIZE);
  // An unused row takes the last used row's experts, so that its words are written at no further cost.
  int lane = consumer.lane, row_index = min_of(consumer.warp, consumer.row_count() - 1);
  const u32* words = scores.words + row_index * STORED_EXPERTS;
  Poller<u32, LOADS + 1> poller{scores.tag};
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    poller.expect(load, words + load * WARP_SIZE + lane, load * WARP_SIZE + lane < EXPERTS);
  poller.expect(LOADS, words + EXPERTS, HAS_SHARED_EXPERT && lane == CHOSEN_EXPERTS);
  await(consumer.watchdog, poller);

  // The expert's index replaces its score's last bits, so that no two keys are equal and ties go to the first.
  constexpr u32 NUMBER_MASK = EXPERTS <= Tag::MASK + 1 ? Tag::MASK : MAX_EXPERTS - 1;
  u32 keys[LOADS], mine = 0, last = 0;
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    u32 expert = load * WARP_SIZE + lane;
    keys[load] = expert < EXPERTS ? (ordered_bits(untagged(poller.words[load])) | NUMBER_MASK) - expert : 0;
  }
#pragma unroll
  for (int choice = 0; choice < CHOSEN_EXPERTS; choice++) {
    // The subtraction wraps around for just the keys that are not yet taken, so the best of those comes out largest.
    u32 best[2] = {};
#pragma unroll
    for (int load = 0; load < LOADS; load++) best[load % 2] = max_of(best[load % 2], keys[load] - last);
    last += warp_max(max_of(best[0], best[1]));
    if (lane == choice) mine = last;
  }
  // Whatever NaN scores do to the order, the expert must exist.
  u32 expert = lane < CHOSEN_EXPERTS ? min_of<u32>(~mine & NUMBER_MASK, EXPERTS - 1) : EXPERTS;
  announce(expert);

  float score = float_of(bits_of(from_ordered_bits(mine)) & ~NUMBER_MASK), top = float_of(shuffle(bits_of(score), 0));
  float weight = lane < CHOSEN_EXPERTS ? fast_exp2((score - top) * LOG2_E) : 0, total = weight;
  if constexpr (!RENORMALISE)
    total = sum_of<LOADS>([&](int load) {
      return load * WARP_SIZE + lane < EXPERTS ? fast_exp2((untagged(poller.words[load]) - top) * LOG2_E) : 0;
    });
  total = warp_sum(total);
  if (lane >= ROW_EXPERTS) return;
  consumer.scratch.expert_weights[consumer.warp][lane] =
      lane < CHOSEN_EXPERTS ? fast_divide(weight, total) : sigmoid(untagged(poller.words[LOADS]));
  if (consumer.slice.index == Shape::BLOCKS - 1 && row_index == consumer.warp && lane < CHOSEN_EXPERTS) {
    const Row& row = consumer.plan().rows[row_index];
    u64 page = u64(layer.index) * consumer.launch.page_count + row.pages[u32(row.position) / PAGE_TOKENS];
    consumer.launch.routes[(page * PAGE_TOKENS + u32(row.position) % PAGE_TOKENS) * CHOSEN_EXPERTS + lane] = expert;
  }
}

// Lists the experts that any row has chosen. Called by one warp.
template <class Shape> DEVICE void list_experts(Consumer<Shape>& consumer) {
  int count = 0;
#pragma unroll
  for (int first = 0; first < STORED_EXPERTS; first += WARP_SIZE) {
    int expert = first + consumer.lane;
    bool is_chosen = expert < STORED_EXPERTS && *(const u64*)consumer.scratch.expert_slots[expert];
    u32 mask = warp_ballot(is_chosen);
    if (is_chosen) consumer.scratch.experts[count + popcount(mask & ((1u << consumer.lane) - 1))] = expert;
    count += popcount(mask);
  }
  if (consumer.lane == 0) consumer.scratch.expert_count = count;
}

// Every block repeats the top-k, which is cheaper than another exchange. For a single row only the first warp does it;
// the other warps need only the weights that then arrive.
template <class Shape> DEVICE void route(Consumer<Shape>& consumer, const Layer<Shape>& layer, Mailbox scores) {
  auto& scratch = consumer.scratch;
  u64* routed = &consumer.pipe.ring.routed;
  consumer.enter(PHASE_ROUTE);
  if constexpr (Shape::ONE_ROW) {
    if (consumer.warp) return;
    choose_experts(consumer, layer, scores, [&](u32 expert) {
      if (consumer.lane < ROW_EXPERTS) scratch.experts[consumer.lane] = expert;
      mbarrier_arrive(routed);
    });
  } else {
    for (int expert = consumer.thread; expert < STORED_EXPERTS; expert += CONSUMER_THREADS)
      *(u64*)scratch.expert_slots[expert] = 0;
    consumer.sync();
    if (consumer.warp < Shape::ROWS)
      choose_experts(consumer, layer, scores, [&](u32 expert) {
        if (consumer.lane < ROW_EXPERTS) scratch.expert_slots[expert][consumer.warp] = consumer.lane + 1;
      });
    consumer.sync();
    if (consumer.warp == 0) list_experts(consumer), mbarrier_arrive(routed);
    consumer.sync();
  }
}

// Until the router has decided there is nothing to load, so the start of the next layer is prefetched into L2.
template <class Shape> DEVICE void route(Producer<Shape>& producer, const Layer<Shape>& layer, Mailbox) {
  Signal routed = producer.pipe.next_route();
  if (layer.index + 1 < LAYERS) prefetch_layer_start(producer, layer.index + 1, routed, ROUTE_PREFETCH_BYTES);
  producer.pipe.await_consumers(routed);
}

template <class Role, class Shape, class Epilogue>
DEVICE void moe_block(Role& role, const Layer<Shape>& layer, Epilogue epilogue) {
  // Every block reads the scores, so every block must have outputs on which their next writers depend.
  static_assert(HIDDEN_SIZE / Shape::RESIDUAL_UNIT >= Shape::BLOCKS);
  const Launch& model = layer.model;
  Mailbox scores{layer.buffers.router_scores, layer.tag};
  multiply<PHASE_ROUTER_WAIT>(role,
                              Matrix<SixteenBit, STORED_EXPERTS, HIDDEN_SIZE>{model.router}.in_stack(layer.stacked),
                              layer.normed_mlp_input(), Send<STORED_EXPERTS>{{}, scores});
  route(role, layer, scores);
  if (role.has_stopped()) return;
  ChosenExperts<Shape> chosen{role.scratch};
  multiply<PHASE_GATE_UP_WAIT>(
      role, ExpertRows<Shape>{{GateUpMatrix{model.gate_up}.in_stack(layer.stacked * STORED_EXPERTS).weights}, chosen},
      layer.normed_mlp_input(), SwiGlu{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(
      role, ExpertColumns<Shape>{{DownMatrix{model.down}.in_stack(layer.stacked * STORED_EXPERTS).weights}, chosen},
      layer.gated(), epilogue);
}
