// Ends a sub-block whose output comes in parts, from ranks or from a Laneformer's lanes: a one-shot all-reduce.
#pragma once
#include "links.cuh"
#include "outputs.cuh"

enum OutputKind { ATTENTION_OUTPUTS, MLP_OUTPUTS };

// Adds `own_scale` times this part's output, and the wanted parts of the layer `read_layer`, to the residual stream.
// Every rank adds the same words in the same order, so their streams stay the same to the bit.
template <class Shape> struct Mix : Output {
  static_assert(PARTS <= 32);
  static constexpr int UNIT = Shape::RESIDUAL_UNIT;
  Reduce<Shape> reduce;
  OutputKind kind;
  int own_layer, read_layer;
  bool sends = true;
  u32 wanted_parts = ~0u;  // one bit for each
  float own_scale = 0;
  Inbox<u32, PARTS, LinkTag> inbox;

  // Delayed outputs have long been there, so they are fetched beside the weights and cost no wait.
  DEVICE void prepare(AnyWorker& worker, Product product) {
#pragma unroll
    for (int part = 0; part < PARTS; part++)
      inbox.expect(part, word(worker, read_layer, product, part), product.exists && (wanted_parts >> part & 1));
    if (read_layer != own_layer && has_crossed(worker.launch, sent_cycle(worker))) inbox.request();
  }

  DEVICE void finish(Worker<Shape>& worker, Product product) {
    dawdle(worker.launch);
    if (sends && product.exists)
      send_to_ranks(worker.launch, word(worker, own_layer, product, worker.slice.number), SLICES * HIDDEN_SIZE,
                    inbox.tag.on(product.value));
    u32 now = IS_LOOPED_BACK ? cycle_count() : 0;
    if (IS_LOOPED_BACK && worker.thread == 0) worker.shared.lasting.sent_cycles[own_layer][kind] = now;
    if (warp_any(inbox.mismatch())) {
      worker.enter(PHASE_PARTS_WAIT);
      await_crossing(worker.launch, read_layer == own_layer ? now : sent_cycle(worker));
      await(worker.watchdog, inbox);
    }
    product.value = own_scale * product.value + sum_of<PARTS>([&](int part) { return untagged(inbox.words[part]); });
    reduce.finish(worker, product);
  }

 private:
  DEVICE u32* word(const AnyWorker& worker, int layer, Product product, int part) const {
    u32* words = own_links(worker.launch).outputs.of<Shape>().words[layer][kind];
    return words + (product.row * PARTS + part) * HIDDEN_SIZE + product.index;
  }

  DEVICE u32 sent_cycle(const AnyWorker& worker) const {
    return IS_LOOPED_BACK ? worker.shared.lasting.sent_cycles[read_layer][kind] : 0;
  }
};

// Adds up this sub-block's parts at once.
template <class Shape> DEVICE Mix<Shape> sum_now(const Role& role, int layer, OutputKind kind, Mailbox target) {
  Tags tags = role.tags.of<Shape>();
  Mix<Shape> mix{{}, {{}, target}, kind, MODEL_LANES ? layer : 0, MODEL_LANES ? layer : 0};
  mix.inbox.tag = {MODEL_LANES ? tags.pass : tags.layer};
  return mix;
}

// The end of a sub-block in a model without lanes.
template <class Shape> DEVICE auto sum_ranks(const Role& role, OutputKind kind, Mailbox target) {
  if constexpr (RANKS == 1)
    return Reduce<Shape>{{}, target};
  else
    return sum_now<Shape>(role, 0, kind, target);
}
