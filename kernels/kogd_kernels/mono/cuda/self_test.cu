// The ranks' exchanges with no model round them, for the start-up check and the benchmark.
//
// Each sub-block adds up all ranks' embeddings of the token, times 1, 2 or 3 in turn. The stream that results is the
// rank's logits, from which the token is chosen as in any model.
#include "program.cuh"

static_assert(ROWS == 1 && RANKS > 1 && SLICE_IDS == HIDDEN_SIZE);

struct SelfTest : PlainFamily {
  static DEVICE void run_layer(Worker<Lone>& worker, const Layer<Lone>& layer) {
    for_residuals(worker, [&](Product product) {
      const Element* own = worker.launch.embedding + worker.plan().rows[0].token * HIDDEN_SIZE;
      float number = product.exists ? widen(load_element(own + product.index)) : 0;
      for (int kind = ATTENTION_OUTPUTS; kind <= MLP_OUTPUTS; kind++) {
        product.value = number * ((2 * layer.index + kind) % 3 + 1);
        auto sum = sum_ranks<Lone>(worker, OutputKind(kind), layer.output());
        sum.prepare(worker, product);
        sum.finish(worker, product);
      }
    });
  }

  static DEVICE void run_head(Worker<Lone>& worker, const Layer<Lone>&) {
    for_residuals(worker, [&](Product product) {
      product.value = worker.residual(product.group);
      KeepLogits{}.finish(worker, product);
    });
  }

  static DEVICE void run_layer(Loader<Lone>&, const Layer<Lone>&) {}
  static DEVICE void run_head(Loader<Lone>&, const Layer<Lone>&) {}
};

KERNEL(BLOCK_THREADS) decode(KERNEL_ARGUMENT Launches launches) { run_block<Passes<SelfTest>>(launches); }
