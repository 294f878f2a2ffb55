// The tensor-parallel all-reduce and argmax without a model, for the start-up check and the benchmark.
//
// Each sub-block all-reduces the ranks' embeddings of the token, times 1, 2 or 3 in turn. The resulting residual stream
// serves as the rank's logits, from which the token is chosen as in any model.
#include "models/decode_loop.cuh"

static_assert(ROWS == 1 && RANKS > 1 && SLICE_IDS == HIDDEN_SIZE);

struct SelfTest : BaseFamily {
  static DEVICE void run_layer(Consumer<SingleRow>& consumer, const Layer<SingleRow>& layer) {
    for_residuals(consumer, [&](Product product) {
      const Element* embedding = static_cast<const Element*>(consumer.launch.embedding);
      const Element* own = embedding + consumer.plan().rows[0].token * HIDDEN_SIZE;
      float number = product.exists ? to_float(load_element(own + product.index)) : 0;
      for (int kind = ATTENTION_OUTPUTS; kind <= MLP_OUTPUTS; kind++) {
        product.value = number * ((2 * layer.index + kind) % 3 + 1);
        auto sum = residual_epilogue<SingleRow>(consumer, OutputKind(kind), layer.output());
        sum.prepare(consumer, product);
        sum.finish(consumer, product);
      }
    });
  }

  static DEVICE void run_head(Consumer<SingleRow>& consumer, const Layer<SingleRow>&) {
    for_residuals(consumer, [&](Product product) {
      product.value = consumer.residual(product.group);
      StoreLogits{}.finish(consumer, product);
    });
  }

  static DEVICE void run_layer(Producer<SingleRow>&, const Layer<SingleRow>&) {}
  static DEVICE void run_head(Producer<SingleRow>&, const Layer<SingleRow>&) {}
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<DecodeLoop<SelfTest>>(launches); }
