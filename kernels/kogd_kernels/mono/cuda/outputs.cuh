// Where a matrix's products go. Each block finishes its own outputs, one in each thread.
#pragma once
#include "inputs.cuh"

// A whole warp calls an output's `finish` together; threads past the end of the block's share have `exists` false.
struct Product {
  int row, index;
  float value;
  bool exists;
};

struct Output {
  static constexpr int UNIT = 1;  // outputs that must stay in one block

  // Called before the product is known, for loads that can be started early.
  template <class Shape> DEVICE void prepare(Worker<Shape>&, Product) const {}
};

template <int SIZE> struct Send : Output {
  Mailbox mailbox;

  template <class Shape> DEVICE void finish(Worker<Shape>&, Product product) const {
    if (product.exists) mailbox.send(product.row * SIZE + product.index, product.value);
  }
};

// silu(gate) * up, of rows that alternate between the two. With experts, times the expert's share.
struct Gate : Output {
  static constexpr int UNIT = 4;  // two results share a word
  Packed target;

  template <class Shape> DEVICE void finish(Worker<Shape>& worker, Product product) const {
    float gate = product.value, up = from_lane_xor(product.value, 1);
    float gated = fast_divide(gate, 1 + fast_exp2(-LOG2_E * gate)) * up;
    if (EXPERTS > 0 && product.exists) gated *= worker.scratch.expert_shares[u32(product.index) / (2 * MLP_SIZE)];
    float neighbour = from_lane_xor(gated, 2);
    if (product.exists && !(product.index & 3))
      target.send(product.row * CHOSEN_EXPERTS * MLP_SIZE + (product.index >> 1), gated, neighbour);
  }
};

// The end of a sub-block: adds to the residual stream, and hands the sum on.
struct Reduce : Output {
  static constexpr int UNIT = LayerFormat::ROW_UNIT;
  Mailbox mailbox;

  template <class Shape> DEVICE void finish(Worker<Shape>& worker, Product product) const {
    worker.residual += product.value;
    if (product.exists) mailbox.send(product.row * HIDDEN_SIZE + product.index, worker.residual);
  }
};

// Picks one row's entry without indexing by a variable, which would move the array out of registers.
template <int ROWS> DEVICE int of_row(const int (&values)[ROWS], int row) {
  int value = values[0];
#pragma unroll
  for (int other = 1; other < ROWS; other++) value = row == other ? values[other] : value;
  return value;
}

// The element of the residual stream that this thread holds.
template <class Shape> DEVICE Product residual_place(const Worker<Shape>& worker) {
  Range share = worker.slice.share(HIDDEN_SIZE, Reduce::UNIT);
  int row = worker.output_row(), index = share.begin + worker.first_output() + worker.lane;
  return {row, index, 0, row < Shape::ROWS && index < share.end};
}

template <class Shape> DEVICE void embed(Worker<Shape>& worker, const Element* embedding, Reduce output) {
  worker.enter(PHASE_EMBED);
  Product place = residual_place(worker);
  if (place.exists)
    place.value = widen(load_element(embedding + u64(of_row(worker.tokens, place.row)) * HIDDEN_SIZE + place.index));
  worker.residual = 0;
  output.finish(worker, place);
}

template <class Shape> DEVICE void embed(Loader<Shape>&, const Element*, Reduce) {}
