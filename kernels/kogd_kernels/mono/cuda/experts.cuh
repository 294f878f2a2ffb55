// A mixture of experts. Side by side, a token's experts are one wide MLP, which all blocks share evenly.
#pragma once
#include "program.cuh"

// The chosen experts' gate and up rows, one expert after the other. Lane i of the loader holds the i-th expert.
struct ExpertRows : Matrix<LayerFormat, CHOSEN_EXPERTS * 2 * MLP_SIZE, HIDDEN_SIZE> {
  static constexpr bool HAS_SEAMS = true;
  u32 expert;

  DEVICE const char* end_of_run(Range) const { return nullptr; }

  template <class Stream> DEVICE void copy(Stream& stream, u32 output, int height, int column, int width) const {
    GateUpMatrix matrix = GateUpMatrix{weights}.in_stack(from_lane(expert, output / GateUpMatrix::OUTPUTS));
    matrix.copy(stream, output % GateUpMatrix::OUTPUTS, height, column, width);
  }
};

// Their down projections' columns. An expert's rows are short, but a run of them is contiguous: that is a panel.
struct ExpertColumns : Matrix<LayerFormat, HIDDEN_SIZE, CHOSEN_EXPERTS * MLP_SIZE> {
  static constexpr int PANEL_COLUMNS = MLP_SIZE;
  u32 expert;

  DEVICE const char* end_of_run(Range) const { return nullptr; }

  template <class Stream> DEVICE void copy(Stream& stream, int output, int height, u32 column, u32 width) const {
    DownMatrix stack{weights}, mine = stack.in_stack(from_lane(expert, (column / MLP_SIZE + stream.lane) % LANES));
    stream.copy(stack.row(output), Format::bytes(height, MLP_SIZE), width / MLP_SIZE, mine.row(0) - stack.row(0));
  }
};

// Every block repeats the choice, which is cheaper than another hand-over. Only its first warp does: the others learn
// of it through the weights that arrive.
template <class Shape> DEVICE u32 route(Worker<Shape>& worker, const Layer<Shape>& layer, Mailbox scores) {
  if (worker.warp) return 0;
  worker.enter(PHASE_ROUTE);
  constexpr int LOADS = divide_up(greater(EXPERTS, 1), LANES);
  int lane = worker.lane;
  Inbox<u32, LOADS> inbox{scores.tag};
#pragma unroll
  for (int load = 0; load < LOADS; load++)
    inbox.expect(load, scores.words + load * LANES + lane, load * LANES + lane < EXPERTS);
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
  if (lane < CHOSEN_EXPERTS) worker.scratch.experts[lane] = expert;
  barrier_arrive(&worker.stream.ring.routed);

  float score = untagged(bits_of(from_ordered_bits(mine))), top = float_of(from_lane(bits_of(score), 0));
  float weight = lane < CHOSEN_EXPERTS ? fast_exp2((score - top) * LOG2_E) : 0, total = weight;
  if constexpr (!RENORMALISE)
    total = sum_of<LOADS>([&](int load) {
      return load * LANES + lane < EXPERTS ? fast_exp2((untagged(inbox.words[load]) - top) * LOG2_E) : 0;
    });
  total = sum_lanes(total);
  if (lane >= CHOSEN_EXPERTS) return 0;
  worker.scratch.expert_shares[lane] = fast_divide(weight, total);
  if (worker.slice.index == Shape::BLOCKS - 1) {
    const Row& row = worker.launch.rows[0];
    u32 position = row.position + worker.pass;
    u64 page = u64(layer.index) * worker.launch.page_count + row.pages[position / PAGE_TOKENS];
    worker.launch.routes[(page * PAGE_TOKENS + position % PAGE_TOKENS) * CHOSEN_EXPERTS + lane] = expert;
  }
  return 0;
}

// Until the router has decided there is nothing to stream, so the start of the next layer is fetched into L2.
template <class Shape> DEVICE u32 route(Loader<Shape>& loader, const Layer<Shape>& layer, Mailbox) {
  QkvMatrix next = QkvMatrix{layer.model.qkv}.in_stack(lesser(layer.stacked + 1, LAYERS - 1));
  Range share = Tiling<Shape, QkvMatrix, Send<QKV_SIZE>>::share(loader.slice);
  loader.stream.allow_prefetch(lesser(next.end_of_run(share), next.row(share.begin) + ROUTE_PREFETCH_BYTES));
  loader.stream.await_workers(&loader.stream.ring.routed, (loader.pass * LAYERS + layer.index) % 2,
                              next.row(share.begin));
  return loader.stream.is_closed ? 0 : loader.scratch.experts[lesser(loader.stream.lane, CHOSEN_EXPERTS - 1)];
}

template <class Role, class Shape, class End>
DEVICE void experts_block(Role& role, const Layer<Shape>& layer, End end) {
  static_assert(Shape::ROWS == 1, "each row would have experts of its own");
  const Launch& model = layer.model;
  Mailbox scores{layer.buffers.router_scores, layer.tag};
  multiply<PHASE_ROUTER_WAIT>(role, Matrix<SixteenBit, EXPERTS, HIDDEN_SIZE>{model.router}.in_stack(layer.stacked),
                              layer.normed_mlp_input(), Send<EXPERTS>{{}, scores});
  if (!Tiling<Shape, ExpertRows, Gate>::has_share(role.slice) &&
      !Tiling<Shape, ExpertColumns, End>::has_share(role.slice))
    return;
  u32 expert = route(role, layer, scores);
  multiply<PHASE_GATE_UP_WAIT>(
      role, ExpertRows{{GateUpMatrix{model.gate_up}.in_stack(layer.stacked * EXPERTS).weights}, expert},
      layer.normed_mlp_input(), Gate{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(role,
                            ExpertColumns{{DownMatrix{model.down}.in_stack(layer.stacked * EXPERTS).weights}, expert},
                            layer.gated(), end);
}
