// How a Laneformer's lanes, which are slices of the grid, add up each other's outputs.
#pragma once
#include "program.cuh"

enum OutputKind { ATTENTION_OUTPUTS, MLP_OUTPUTS };

// Lanes drift apart by several layers, so a buffer that is reused every layer would be overwritten too soon. Every
// layer has its own, with one tag for each pass: all lanes meet to choose the token.
template <class Shape> struct LaneExchange : Shape::Exchange {
  alignas(128) u32 outputs[LAYERS + 1][2][Shape::ROWS * Shape::SLICES * HIDDEN_SIZE];
};

// Ends a sub-block: `own_scale` times the lane's own output, plus what the wanted lanes left in `others`.
template <class Shape> struct Mix {
  static constexpr int UNIT = Reduce::UNIT;
  Reduce reduce;
  Mailbox own;
  const u32* others;
  bool sends;
  u32 wanted_lanes;  // one bit for each
  float own_scale;
  Inbox<u32, Shape::SLICES> inbox;

  // Delayed outputs have long been there, so they are fetched beside the weights and cost no wait.
  DEVICE void prepare(Worker<Shape>&, Product product) {
    inbox.tag = own.tag;
#pragma unroll
    for (int lane = 0; lane < Shape::SLICES; lane++)
      inbox.expect(lane, others + word(product, lane), product.exists && (wanted_lanes >> lane & 1));
    inbox.request();
  }

  DEVICE void finish(Worker<Shape>& worker, Product product) {
    if (sends && product.exists) own.send(word(product, worker.slice.number), product.value);
    if (warp_any(inbox.mismatch())) {
      worker.enter(PHASE_LANES_WAIT);
      await(worker.watchdog, inbox);
    }
    product.value =
        own_scale * product.value + sum_of<Shape::SLICES>([&](int lane) { return untagged(inbox.words[lane]); });
    reduce.finish(worker, product);
  }

 private:
  static DEVICE int word(Product product, int lane) {
    return (product.row * Shape::SLICES + lane) * HIDDEN_SIZE + product.index;
  }
};

// Adds up this sub-block's outputs of all lanes at once.
template <class Role, class Shape>
DEVICE Mix<Shape> sum_now(Role& role, const Layer<Shape>& layer, OutputKind kind, Mailbox target) {
  static_assert(Shape::SLICES <= 32);
  u32* outputs = ((LaneExchange<Shape>*)layer.model.exchange)->outputs[layer.index][kind];
  return {{{}, target}, {outputs, Tag{u32(role.pass) % Tag::MASK + 1}}, outputs, true, ~0u, 0};
}

template <bool MIXES, class Role, class Shape>
DEVICE Mix<Shape> mix(Role& role, const Layer<Shape>& layer, OutputKind kind, Mailbox target) {
  Mix<Shape> mix = sum_now(role, layer, kind, target);
  bool is_early = layer.index < LANE_DELAY;
  if (EARLY_LAYERS_SUM && is_early) return mix;
  mix.sends = MIXES && layer.index + LANE_DELAY < LAYERS;
  if (is_early || !MIXES) {
    mix.wanted_lanes = 0, mix.own_scale = sqrtf(Shape::SLICES);
  } else {
    mix.wanted_lanes = ~(1u << role.slice.number), mix.own_scale = 1;
    mix.others = ((LaneExchange<Shape>*)layer.model.exchange)->outputs[layer.index - LANE_DELAY][kind];
  }
  return mix;
}

// Hands every lane the sum of all lanes' residual streams, each times its own `scale`.
template <class Shape>
DEVICE void sum_streams(Worker<Shape>& worker, const Layer<Shape>& last, float scale, Mailbox target) {
  Product product = residual_place(worker);
  product.value = worker.residual * scale, worker.residual = 0;
  Mix<Shape> sum = sum_now(worker, last, ATTENTION_OUTPUTS, target);
  sum.prepare(worker, product);
  sum.finish(worker, product);
}

template <class Shape> DEVICE void sum_streams(Loader<Shape>&, const Layer<Shape>&, float, Mailbox) {}

// Of this lane's final stream, in the row whose residual this thread holds.
template <class Shape> DEVICE float inverse_root_mean_square(Worker<Shape>& worker, const Layer<Shape>& last) {
  worker.enter(PHASE_LANES_WAIT);
  InputScale scales[Shape::ROWS];
  Normed{last.input(), last.model.final_norm}.receive<SixteenBit, HIDDEN_SIZE, HIDDEN_SIZE, HIDDEN_SIZE>(worker, 0,
                                                                                                         scales);
  return inverse_root_of_squares<HIDDEN_SIZE>(worker, meet_with_squares(worker, scales),
                                              lesser(worker.output_row(), Shape::ROWS - 1));
}

template <class Shape> DEVICE float inverse_root_mean_square(Loader<Shape>&, const Layer<Shape>&) { return 0; }
