// The decoder of qwen2, qwen3, llama and, with experts, qwen3_moe. One launch decodes many tokens.
#include "experts.cuh"

using Grid = Shape<ROWS, Slice<BLOCKS>>;

template <class Role> DEVICE void run_layer(Role& role, const Layer<Grid>& layer) {
  attention_block(role, layer, Reduce{{}, layer.mlp_input()});
  if constexpr (EXPERTS > 0)
    experts_block(role, layer, Reduce{{}, layer.output()});
  else
    mlp_block(role, layer, Reduce{{}, layer.output()});
}

HOST_VISIBLE u64 exchange_bytes = sizeof(Grid::Exchange);

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launch launch) {
  decode_passes<Grid>(
      launch, [](auto& role, const auto& layer) { run_layer(role, layer); },
      [](auto& role, const auto& last) { head_block(role, last, Normed{last.input(), last.model.final_norm}); });
}
