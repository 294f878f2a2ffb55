// Laneformer. Each of the model's lanes is a narrow dense decoder on a slice of the grid. Slices meet only through
// outputs that are LANE_DELAY layers old, in the early layers if the model says so, and at the head.
#include "lanes.cuh"

using Grid = Shape<ROWS, Slice<BLOCKS / MODEL_LANES, MODEL_LANES>>;

template <class Role> DEVICE void run_layer(Role& role, const Layer<Grid>& layer) {
  attention_block(role, layer, mix<ATTENTION_MIXES>(role, layer, ATTENTION_OUTPUTS, layer.mlp_input()));
  mlp_block(role, layer, mix<MLP_MIXES>(role, layer, MLP_OUTPUTS, layer.output()));
}

template <class Role> DEVICE void run_head(Role& role, const Layer<Grid>& last) {
  const Element* gain = last.model.final_norm;
  if constexpr (HEAD_TAKES_MEAN) {
    // The gain is the same in all lanes, so it can follow the mean.
    sum_streams(role, last, inverse_root_mean_square(role, last) / MODEL_LANES, last.mlp_input());
    head_block(role, last, Gained<false>{last.mlp_input(), gain});
  } else if constexpr (HEAD_TAKES_SUM) {
    sum_streams(role, last, 1, last.mlp_input());
    head_block(role, last, Normed{last.mlp_input(), gain});
  } else {
    head_block(role, last, Normed{last.input(), gain});
  }
}

HOST_VISIBLE u64 exchange_bytes = sizeof(LaneExchange<Grid>);

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launch launch) {
  decode_passes<Grid>(
      launch, [](auto& role, const auto& layer) { run_layer(role, layer); },
      [](auto& role, const auto& last) { run_head(role, last); });
}
