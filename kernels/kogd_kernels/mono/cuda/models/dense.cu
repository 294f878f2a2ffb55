// The decoder of qwen2, qwen3, llama and, with MoE layers, qwen3_moe. One launch decodes many tokens.
#include "models/decode_loop.cuh"
#include "ops/moe.cuh"

struct Dense : BaseFamily {
  template <class Role, class Shape> static DEVICE void run_layer(Role& role, const Layer<Shape>& layer) {
    attention_block(role, layer, residual_epilogue<Shape>(role, ATTENTION_OUTPUTS, layer.mlp_input()));
    if constexpr (EXPERTS > 0)
      moe_block(role, layer, residual_epilogue<Shape>(role, MLP_OUTPUTS, layer.output()));
    else
      mlp_block(role, layer, residual_epilogue<Shape>(role, MLP_OUTPUTS, layer.output()));
  }
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<DecodeLoop<Dense>>(launches); }
