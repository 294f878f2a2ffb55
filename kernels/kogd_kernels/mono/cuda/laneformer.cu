// Laneformer. Each of the model's lanes is a narrow dense decoder on a slice of a rank's grid. Lanes meet only through
// outputs that are LANE_DELAY layers old, in the early layers if the model says so, and at the head.
#include "lanes.cuh"

struct Laneformer : PlainFamily {
  template <class Role, class Shape> static DEVICE void run_layer(Role& role, const Layer<Shape>& layer) {
    attention_block(role, layer, mix<ATTENTION_MIXES>(role, layer, ATTENTION_OUTPUTS, layer.mlp_input()));
    mlp_block(role, layer, mix<MLP_MIXES>(role, layer, MLP_OUTPUTS, layer.output()));
  }

  template <class Role, class Shape> static DEVICE void run_head(Role& role, const Layer<Shape>& last) {
    const Element* gain = last.model.final_norm;
    if constexpr (HEAD_TAKES_MEAN) {
      // The gain is the same in all lanes, so it can follow the mean.
      sum_streams(role, inverse_root_mean_square(role, last) / MODEL_LANES, last.mlp_input());
      head_block(role, Gained<false>{last.mlp_input(), gain});
    } else if constexpr (HEAD_TAKES_SUM) {
      sum_streams(role, 1, last.mlp_input());
      head_block(role, Normed{last.mlp_input(), gain});
    } else {
      head_block(role, Normed{last.input(), gain});
    }
  }
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<Passes<Laneformer>>(launches); }
