// The decoder of qwen2, qwen3, llama and, with experts, qwen3_moe. One launch decodes many tokens.
#include "experts.cuh"

struct Dense : PlainFamily {
  template <class Role, class Shape> static DEVICE void run_layer(Role& role, const Layer<Shape>& layer) {
    attention_block(role, layer, sum_ranks<Shape>(role, ATTENTION_OUTPUTS, layer.mlp_input()));
    if constexpr (EXPERTS > 0)
      experts_block(role, layer, sum_ranks<Shape>(role, MLP_OUTPUTS, layer.output()));
    else
      mlp_block(role, layer, sum_ranks<Shape>(role, MLP_OUTPUTS, layer.output()));
  }
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<Passes<Dense>>(launches); }
