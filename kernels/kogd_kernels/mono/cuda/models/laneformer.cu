// Laneformer. In this file a "lane" is one of the model's parallel narrow decoders, and runs on a slice of a rank's
// grid. Lanes exchange only outputs that are LANEFORMER_DELAY layers old, except at the head and maybe in early layers.
#include "models/decode_loop.cuh"

// The epilogue of a sub-block: adds this lane's output, and the other lanes' delayed ones, to the residual stream.
template <bool MIXES, class Shape>
DEVICE AllReduce<Shape> mix(const Role& role, const Layer<Shape>& layer, OutputKind kind, Mailbox target) {
  AllReduce<Shape> sum = all_reduce<Shape>(role, layer.index, kind, target);
  bool is_early = layer.index < LANEFORMER_DELAY;
  if (EARLY_LAYERS_SUM && is_early) return sum;
  sum.sends = MIXES && layer.index + LANEFORMER_DELAY < LAYERS;
  if (is_early || !MIXES) {
    sum.wanted_partials = 0, sum.own_scale = sqrtf(PARTIALS);
  } else {
    sum.wanted_partials = ~(1u << (rank_of(role.launch) * SLICES + role.slice.number)), sum.own_scale = 1;
    sum.read_layer -= LANEFORMER_DELAY;
  }
  return sum;
}

// Sends every lane the sum of all lanes' residual streams, each multiplied by its own `scale`.
template <class Shape> DEVICE void sum_residuals(Consumer<Shape>& consumer, float scale, Mailbox target) {
  for_residuals(consumer, [&](Product product) {
    product.value = consumer.residual(product.group) * scale, consumer.residual(product.group) = 0;
    AllReduce<Shape> sum = all_reduce<Shape>(consumer, LAYERS, ATTENTION_OUTPUTS, target);
    sum.prepare(consumer, product);
    sum.finish(consumer, product);
  });
}

template <class Shape> DEVICE void sum_residuals(Producer<Shape>&, float, Mailbox) {}

// 1 / RMS of this lane's final residual stream, for the row whose residual element this thread holds.
template <class Shape> DEVICE float inverse_rms(Consumer<Shape>& consumer, const Layer<Shape>& last) {
  using Tiler = Tiling<Shape, HeadMatrix, StoreLogits>;
  consumer.enter(PHASE_ALL_REDUCE_WAIT);
  HeldInput<Tiler::WARP_SEGMENTS> held;
  for_pieces<Tiler::SPAN_COLUMNS, HIDDEN_SIZE>({0, HIDDEN_SIZE}, [&](Range span) INLINED {
    receive<Tiler>(consumer, Normed{last.input(), last.model.final_norm}, span, held);
  });
  return inverse_rms_of<HIDDEN_SIZE>(consumer, sync_with_squares(consumer, held.scale),
                                     min_of(consumer.output_row(), Shape::ROWS - 1));
}

template <class Shape> DEVICE float inverse_rms(Producer<Shape>&, const Layer<Shape>&) { return 0; }

struct Laneformer : BaseFamily {
  template <class Role, class Shape> static DEVICE void run_layer(Role& role, const Layer<Shape>& layer) {
    attention_block(role, layer, mix<ATTENTION_MIXES>(role, layer, ATTENTION_OUTPUTS, layer.mlp_input()));
    mlp_block(role, layer, mix<MLP_MIXES>(role, layer, MLP_OUTPUTS, layer.output()));
  }

  template <class Role, class Shape> static DEVICE void run_head(Role& role, const Layer<Shape>& last) {
    const Element* gain = last.model.final_norm;
    if constexpr (HEAD_TAKES_MEAN) {
      // The gain is the same in all lanes, so it can follow the mean.
      sum_residuals(role, inverse_rms(role, last) / LANEFORMER_LANES, last.mlp_input());
      head_block(role, ResidualInput<false>{last.mlp_input(), gain});
    } else if constexpr (HEAD_TAKES_SUM) {
      sum_residuals(role, 1, last.mlp_input());
      head_block(role, Normed{last.mlp_input(), gain});
    } else {
      head_block(role, Normed{last.input(), gain});
    }
  }
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<DecodeLoop<Laneformer>>(launches); }
