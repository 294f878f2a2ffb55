// Where a matrix's products go. Each block finishes its own outputs, one in each thread.
//
// A pass of many rows finishes all ROWS of them, used or not, so that every word is written in every round.
#pragma once
#include "inputs.cuh"

// A whole warp calls an output's `finish` together; threads past the end of the block's share have `exists` false.
struct Product {
  int row, index, group;  // groups are counted from the start of the block's share
  float value;
  bool exists;
};

struct Output {
  static constexpr int UNIT = 1;                  // outputs that must stay in one block
  static constexpr bool SEES_OTHER_ROWS = false;  // if so, `finish` also gets a function from a row to its value

  // Called before the product is known, for loads that can be started early.
  DEVICE void prepare(AnyWorker&, Product) const {}
};

template <int SIZE> struct Send : Output {
  Mailbox mailbox;

  DEVICE void finish(AnyWorker&, Product product) const {
    if (product.exists) mailbox.send(product.row * SIZE + product.index, product.value);
  }
};

// silu(gate) * up, of rows that alternate between the two. With experts, times the expert's share.
struct Gate : Output {
  static constexpr int UNIT = 4;  // two results share a word
  Gated target;

  template <class Shape> DEVICE void finish(Worker<Shape>& worker, Product product) const {
    float gate = product.value, up = from_lane_xor(product.value, 1);
    float gated = gate * sigmoid(gate) * up;
    int column = product.exists ? target.column_in_row(worker, product.row, product.index >> 1) : -1;
    if (EXPERTS > 0 && column >= 0) gated *= worker.scratch.expert_shares[product.row][u32(column) / MLP_SIZE];
    float neighbour = from_lane_xor(gated, 2);
    if (column >= 0 && !(product.index & 3)) target.send<Shape>(product.row, column, gated, neighbour);
  }
};

// The end of a sub-block: adds to the residual stream, and hands the sum on.
template <class Shape> struct Reduce : Output {
  static constexpr int UNIT = Shape::RESIDUAL_UNIT;
  Mailbox mailbox;

  DEVICE void finish(Worker<Shape>& worker, Product product) const {
    float sum = worker.residual(product.group) += product.value;
    if constexpr (Shape::IS_LONE) {
      if (product.exists) mailbox.send(product.index, sum);
    } else {
      float neighbour = from_lane_xor(sum, 1);
      if (product.exists && !(product.index & 1))
        post(mailbox.words + (product.row * HIDDEN_SIZE + product.index) / 2,
             StreamTag(mailbox.tag).on(sum, neighbour));
    }
  }
};

// Visits the elements of the residual stream that this thread holds.
template <class Shape, class Visit> DEVICE void for_residuals(const Worker<Shape>& worker, Visit visit) {
  Range share = worker.slice.share(HIDDEN_SIZE, Shape::RESIDUAL_UNIT);
  if (worker.output_row() >= Shape::ROWS) return;
#pragma unroll 1
  for (int group = 0; group < divide_up(Shape::RESIDUAL_SHARE, Shape::GROUP_OUTPUTS); group++) {
    int index = share.begin + group * Shape::GROUP_OUTPUTS + worker.first_output() + worker.lane;
    visit(Product{worker.output_row(), index, group, 0, index < share.end});
  }
}

template <class Shape> DEVICE void embed(Worker<Shape>& worker, const Element* embedding, Reduce<Shape> output) {
  worker.enter(PHASE_EMBED);
  for_residuals(worker, [&](Product place) {
    if (place.exists && place.row < worker.row_count())
      place.value =
          widen(load_element(embedding + u64(worker.plan().rows[place.row].token) * HIDDEN_SIZE + place.index));
    worker.residual(place.group) = 0;
    output.finish(worker, place);
  });
}

template <class Shape> DEVICE void embed(Loader<Shape>&, const Element*, Reduce<Shape>) {}
