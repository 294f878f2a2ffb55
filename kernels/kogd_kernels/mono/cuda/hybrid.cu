// qwen3_next: Gated DeltaNet in most layers and gated attention in the rest, each followed by experts.
#include "delta.cuh"
#include "experts.cuh"

struct Hybrid : PlainFamily {
  template <class Role, class Shape> static DEVICE void run_layer(Role& role, const Layer<Shape>& layer) {
    auto end = sum_ranks<Shape>(role, ATTENTION_OUTPUTS, layer.mlp_input());
    if (attends(layer.index))
      attention_block(role, layer, end);
    else
      delta_block(role, layer, end);
    experts_block(role, layer, sum_ranks<Shape>(role, MLP_OUTPUTS, layer.output()));
  }

  template <class Role> static DEVICE void settle(Role& role) { keep_drafts(role); }
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<Passes<Hybrid>>(launches); }
