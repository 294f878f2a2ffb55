// A one-shot all-reduce, as the epilogue of a sub-block that is sharded over ranks or over a Laneformer's lanes.
#pragma once
#include "ops/epilogues.cuh"
#include "runtime/peers.cuh"

enum OutputKind { ATTENTION_OUTPUTS, MLP_OUTPUTS };

// Adds `own_scale` times this slice's output, and the wanted partials of layer `read_layer`, to the residual stream.
// Every rank adds the same words in the same order, so the ranks' residual streams stay bit-identical.
template <class Shape> struct AllReduce : BaseEpilogue {
  static_assert(PARTIALS <= MAX_PARTIALS);
  static constexpr int UNIT = Shape::RESIDUAL_UNIT;
  AddResidual<Shape> add_residual;
  OutputKind kind;
  int own_layer, read_layer;
  bool sends = true;
  u32 wanted_partials = ~0u;  // one bit for each
  float own_scale = 0;
  Poller<u32, PARTIALS, PeerTag> poller;

  // A Laneformer's delayed partials arrived long ago, so they are loaded before the matmul and cost no wait.
  DEVICE void prepare(AnyConsumer& consumer, Product product) {
#pragma unroll
    for (int peer = 0; peer < PARTIALS; peer++)
      poller.expect(peer, word(consumer, read_layer, product, peer), product.exists && (wanted_partials >> peer & 1));
    if (read_layer != own_layer && link_delay_is_over(consumer.launch, sent_cycle(consumer))) poller.request_all();
  }

  DEVICE void finish(Consumer<Shape>& consumer, Product product) {
    random_delay(consumer.launch);
    if (sends && product.exists)
      send_to_ranks(consumer.launch, word(consumer, own_layer, product, consumer.slice.number), SLICES * HIDDEN_SIZE,
                    poller.tag.on(product.value));
    u32 now = IS_LOOPED_BACK ? cycle_count() : 0;
    if (IS_LOOPED_BACK && consumer.thread == 0) consumer.shared.persistent.sent_cycles[own_layer][kind] = now;
    if (warp_any(poller.mismatch())) {
      consumer.enter(PHASE_ALL_REDUCE_WAIT);
      await_link_delay(consumer.launch, read_layer == own_layer ? now : sent_cycle(consumer));
      await(consumer.watchdog, poller);
    }
    product.value =
        own_scale * product.value + sum_of<PARTIALS>([&](int peer) { return untagged(poller.words[peer]); });
    add_residual.finish(consumer, product);
  }

 private:
  DEVICE u32* word(const AnyConsumer& consumer, int layer, Product product, int peer) const {
    u32* words = own_buffer(consumer.launch).outputs.of<Shape>().words[layer][kind];
    return words + (product.row * PARTIALS + peer) * HIDDEN_SIZE + product.index;
  }

  DEVICE u32 sent_cycle(const AnyConsumer& consumer) const {
    return IS_LOOPED_BACK ? consumer.shared.persistent.sent_cycles[read_layer][kind] : 0;
  }
};

// An all-reduce of the current sub-block's partials, with no delay.
template <class Shape>
DEVICE AllReduce<Shape> all_reduce(const Role& role, int layer, OutputKind kind, Mailbox target) {
  Tags tags = role.tags.of<Shape>();
  AllReduce<Shape> sum{{}, {{}, target}, kind, LANEFORMER_LANES ? layer : 0, LANEFORMER_LANES ? layer : 0};
  sum.poller.tag = {LANEFORMER_LANES ? tags.pass : tags.layer};
  return sum;
}

// The epilogue of a sub-block in any model but a Laneformer.
template <class Shape> DEVICE auto residual_epilogue(const Role& role, OutputKind kind, Mailbox target) {
  if constexpr (RANKS == 1)
    return AddResidual<Shape>{{}, target};
  else
    return all_reduce<Shape>(role, 0, kind, target);
}
