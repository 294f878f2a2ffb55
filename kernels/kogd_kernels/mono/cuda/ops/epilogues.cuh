// Matmul epilogues. Each block runs the epilogue on its own outputs, one in each thread.
//
// A multi-row pass runs it for all ROWS rows, used or not, so that every tagged word is written in every round.
#pragma once
#include "ops/inputs.cuh"

// One output element. A whole warp calls `finish` together; threads past the block's share have `exists` false.
struct Product {
  int row, index, group;  // groups are counted from the start of the block's share
  float value;
  bool exists;
};

struct BaseEpilogue {
  static constexpr int UNIT = 1;                  // outputs that must stay in one block
  static constexpr bool SEES_OTHER_ROWS = false;  // if so, `finish` also gets a function from a row to its value
  static constexpr bool IS_STATELESS = false;     // if so, it prepares nothing, and can finish a wide group in pieces

  // Called before the product is known, for loads that can be started early.
  DEVICE void prepare(AnyConsumer&, Product) const {}
};

template <int SIZE> struct Send : BaseEpilogue {
  static constexpr bool IS_STATELESS = true;
  Mailbox mailbox;

  DEVICE void finish(AnyConsumer&, Product product) const {
    if (product.exists) mailbox.send(product.row * SIZE + product.index, product.value);
  }
};

// silu(gate) * up, where gate and up rows alternate. In an MoE layer, it is multiplied by the routing weight.
struct SwiGlu : BaseEpilogue {
  static constexpr bool IS_STATELESS = true;
  static constexpr int UNIT = 4;  // two results share a word
  Gated target;

  template <class Shape> DEVICE void finish(Consumer<Shape>& consumer, Product product) const {
    float gate = product.value, up = shuffle_xor(product.value, 1);
    float gated = gate * sigmoid(gate) * up;
    int column = EXPERTS > 0 && !product.exists ? -1 : target.column_in_row(consumer, product.row, product.index >> 1);
    bool is_used = EXPERTS > 0 ? column >= 0 : product.exists;
    if (EXPERTS > 0 && is_used) gated *= consumer.scratch.expert_weights[product.row][u32(column) / MLP_SIZE];
    float neighbour = shuffle_xor(gated, 2);
    target.send<Shape>(product.row, column, gated, neighbour, is_used && !(product.index & 3));
  }
};

// Ends a sub-block: adds its output to the residual stream, and sends the sum to all blocks.
template <class Shape> struct AddResidual : BaseEpilogue {
  static constexpr bool IS_STATELESS = true;
  static constexpr int UNIT = Shape::RESIDUAL_UNIT;
  Mailbox mailbox;

  DEVICE void finish(Consumer<Shape>& consumer, Product product) const {
    float sum = consumer.residual(product.group) += product.value;
    if constexpr (Shape::ONE_ROW) {
      if (product.exists) mailbox.send(product.index, sum);
    } else {
      float neighbour = shuffle_xor(sum, 1);
      if (product.exists && !(product.index & 1))
        store_relaxed(mailbox.words + (product.row * HIDDEN_SIZE + product.index) / 2,
                      ResidualTag(mailbox.tag).on(sum, neighbour));
    }
  }
};

// Visits the elements of the residual stream that this thread holds.
template <class Shape, class Visit> DEVICE void for_residuals(const Consumer<Shape>& consumer, Visit visit) {
  Range share = consumer.slice.share(HIDDEN_SIZE, Shape::RESIDUAL_UNIT);
  if (consumer.output_row() >= Shape::ROWS) return;
#pragma unroll 1
  for (int group = 0; group < ceil_div(Shape::RESIDUAL_SHARE, Shape::GROUP_OUTPUTS); group++) {
    int index = share.begin + group * Shape::GROUP_OUTPUTS + consumer.first_output() + consumer.lane;
    visit(Product{consumer.output_row(), index, group, 0, index < share.end});
  }
}

template <class Shape>
DEVICE void embed(Consumer<Shape>& consumer, const void* embedding, AddResidual<Shape> epilogue) {
  consumer.enter(PHASE_EMBED);
  for_residuals(consumer, [&](Product product) {
    if (product.exists && product.row < consumer.row_count())
      product.value = EmbeddingFormat::element((const char*)embedding, HIDDEN_SIZE,
                                               consumer.plan().rows[product.row].token, product.index);
    consumer.residual(product.group) = 0;
    epilogue.finish(consumer, product);
  });
}

template <class Shape> DEVICE void embed(Producer<Shape>&, const void*, AddResidual<Shape>) {}
