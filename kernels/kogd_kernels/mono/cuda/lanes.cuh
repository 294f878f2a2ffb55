// How a Laneformer's lanes, which are slices of the grid or ranks, add up each other's outputs.
#pragma once
#include "program.cuh"

template <bool MIXES, class Shape>
DEVICE Mix<Shape> mix(const Role& role, const Layer<Shape>& layer, OutputKind kind, Mailbox target) {
  Mix<Shape> mix = sum_now<Shape>(role, layer.index, kind, target);
  bool is_early = layer.index < LANE_DELAY;
  if (EARLY_LAYERS_SUM && is_early) return mix;
  mix.sends = MIXES && layer.index + LANE_DELAY < LAYERS;
  if (is_early || !MIXES) {
    mix.wanted_parts = 0, mix.own_scale = sqrtf(PARTS);
  } else {
    mix.wanted_parts = ~(1u << (rank_of(role.launch) * SLICES + role.slice.number)), mix.own_scale = 1;
    mix.read_layer -= LANE_DELAY;
  }
  return mix;
}

// Hands every lane the sum of all lanes' residual streams, each times its own `scale`.
template <class Shape> DEVICE void sum_streams(Worker<Shape>& worker, float scale, Mailbox target) {
  for_residuals(worker, [&](Product product) {
    product.value = worker.residual(product.group) * scale, worker.residual(product.group) = 0;
    Mix<Shape> sum = sum_now<Shape>(worker, LAYERS, ATTENTION_OUTPUTS, target);
    sum.prepare(worker, product);
    sum.finish(worker, product);
  });
}

template <class Shape> DEVICE void sum_streams(Loader<Shape>&, float, Mailbox) {}

// Of this lane's final stream, in the row whose residual this thread holds.
template <class Shape> DEVICE float inverse_root_mean_square(Worker<Shape>& worker, const Layer<Shape>& last) {
  using Cut = Tiling<Shape, HeadMatrix, KeepLogits>;
  worker.enter(PHASE_PARTS_WAIT);
  InputScale scale;
  Operands<Cut::WARP_SEGMENTS> unused;
  for_pieces<Cut::SPAN_COLUMNS, HIDDEN_SIZE>({0, HIDDEN_SIZE}, [&](Range span) INLINED {
    receive<Cut>(worker, Normed{last.input(), last.model.final_norm}, span, scale, unused);
  });
  return inverse_root_of_squares<HIDDEN_SIZE>(worker, meet_with_squares(worker, scale),
                                              lesser(worker.output_row(), Shape::ROWS - 1));
}

template <class Shape> DEVICE float inverse_root_mean_square(Loader<Shape>&, const Layer<Shape>&) { return 0; }
