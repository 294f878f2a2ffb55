// Multiplies a few rows of activations by a weight matrix. Blocks split its outputs, and a block's warps its columns.
#pragma once
#include "ops/epilogues.cuh"
#include "ops/integer_products.cuh"
#include "ops/single_row_inputs.cuh"
#include "ops/tiling.cuh"

template <int PHASE, class Shape, class Matrix, class Input, class Epilogue>
DEVICE void multiply(Producer<Shape>& producer, Matrix matrix, Input, Epilogue) {
  using Tiler = Tiling<Shape, Matrix, Epilogue>;
  Range share = Tiler::share(producer.slice, matrix);
  if (Tiler::is_empty(share)) return;
  producer.pipe.allow_prefetch(Tiler::IS_IN_MEMORY_ORDER ? matrix.end_of_run(share) : nullptr);
  for_pieces<Tiler::GROUP_OUTPUTS, Tiler::LARGEST_SHARE>(share, [&](Range group) INLINED {
    for_pieces<Tiler::SPAN_COLUMNS, Matrix::COLUMNS>({0, matrix.columns()}, [&](Range span) INLINED {
#pragma unroll 1
      for (auto stage = Stage<Tiler>::first(group, span);; stage = stage.next()) {
        matrix.copy(producer.pipe, stage.first_output, stage.height(), stage.first_column, stage.width());
        if (stage.is_last()) break;
      }
    });
  });
}

template <class Tiler, class Shape> DEVICE float* partial_sums_of(Consumer<Shape>& consumer, int side, int warp) {
  if constexpr (Tiler::IS_WIDE) return consumer.scratch.wide_sums + warp * Shape::ROWS * Tiler::SUMS_ROW_SIZE;
  return consumer.scratch.partial_sums[side][warp];
}

template <class Shape, class Tiler> using Products = decltype(products_for<Shape, Tiler>(0));

// One warp's matmul of a group's outputs with a span's columns. The next stage's weights are always in registers: the
// first are read while the input is still in flight, and later ones while the tensor cores work.
template <int STARVED_PHASE, class Shape, class Tiler> struct SpanProduct {
  using Format = typename Tiler::Format;
  static constexpr int SEGMENTS = Tiler::WARP_SEGMENTS;

  Consumer<Shape>& consumer;
  Stage<Tiler> stage;
  Products<Shape, Tiler>& products;

  DEVICE SpanProduct(Consumer<Shape>& consumer, Products<Shape, Tiler>& products, Range group, Range span)
      : consumer(consumer), stage(Stage<Tiler>::first(group, span)), products(products) {
    const char* copied = acquire(stage, consumer.pipe.sees_next());
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) load_weights(segment, stage, copied);
    consumer.pipe.release();
  }

  // Leaves the last stage's sums in registers, and adds the others, times `unit`, to the warp's partial sums. A single
  // row's `operands` come from shared memory.
  DEVICE void run(Operands<SEGMENTS>& operands, float unit) {
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) load_held(operands, segment, stage);
    products.start(operands);
#pragma unroll 1
    while (!stage.is_last()) {
      Stage<Tiler> next = stage.next();
      bool is_seen = consumer.pipe.sees_next();
      products.accumulate(operands, 0, consumer.lane);
      const char* copied = acquire(next, is_seen);
#pragma unroll
      for (int segment = 0; segment < SEGMENTS; segment++) {
        if (segment) products.accumulate(operands, segment, consumer.lane);
        load_weights(segment, next, copied);
        if constexpr (!Tiler::HAS_WHOLE_ROWS) load_held(operands, segment, next);
      }
      consumer.pipe.release();
      if (stage.ends_its_rows()) store_sums(unit);
      stage = next;
    }
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) products.accumulate(operands, segment, consumer.lane);
  }

  DEVICE void store_sums(float unit) {
    products.store(partial_sums_of<Tiler>(consumer, consumer.counters.sums_side, consumer.warp),
                   stage.first_output - stage.group.begin, unit, stage.span.begin != 0, consumer.lane);
  }

 private:
  DEVICE const char* acquire(const Stage<Tiler>& wanted, bool is_seen) {
    return consumer.acquire(Format::bytes(wanted.height(), wanted.width()), STARVED_PHASE, is_seen);
  }

  // Past the stage's last segment, that segment is read again, and multiplied by zero.
  DEVICE void load_weights(int last_segment, const Stage<Tiler>& from, const char* copied) {
    bool is_surely_inside = (last_segment + 1) * SWEEP_COLUMNS <= Tiler::NARROWEST_STAGE;
    auto locate = [&](int segment) INLINED {
      u32 width = from.width(), column = segment_column(consumer, segment);
      // In this form the compiler sees that the segments' addresses differ by constants.
      if (Format::IS_INTEGER && is_surely_inside)
        return SegmentPlace{copied + segment * int(Format::bytes(TILE_OUTPUTS, SWEEP_COLUMNS)), from.height(), width,
                            u32(segment_column(consumer, 0))};
      if (!is_surely_inside) column = min_of<int>(column, width - SEGMENT_COLUMNS);
      if constexpr (Tiler::PANEL_COLUMNS > 0) {
        width = Tiler::PANEL_COLUMNS;
        return SegmentPlace{copied + column / width * Format::bytes(from.height(), width), from.height(), width,
                            column % width};
      }
      return SegmentPlace{copied, from.height(), width, column};
    };
    products.load_weights(last_segment, locate, consumer.lane);
  }

  DEVICE void load_held(Operands<SEGMENTS>& operands, int segment, const Stage<Tiler>& from) {
    int before = from.first_column - from.span.begin, gaps = u32(before) / Tiler::STAGE_COLUMNS * Tiler::GAP_COLUMNS;
    int column = before + gaps + segment_column(consumer, segment) + (consumer.lane & 3) * 16;
    if constexpr (Shape::ONE_ROW)
      products.load_input(operands, segment, (const uint4*)&consumer.scratch.inputs[column], consumer.lane);
  }
};

template <class Tiler, class Shape, class Input>
DEVICE void receive(Consumer<Shape>& consumer, Input input, Range span, HeldInput<Tiler::WARP_SEGMENTS>& held) {
  if (span.begin == 0) held.scale = {};
  if constexpr (Shape::ONE_ROW)
    load_to_shared<Tiler>(consumer, input, span.begin, held.scale);
  else
    load_to_registers<Tiler>(consumer, input, span, held);
}

// PHASE and the two after it name the wait for the input, the work, and the wait for weights.
template <int PHASE, class Shape, class Matrix, class Input, class Epilogue>
DEVICE void multiply(Consumer<Shape>& consumer, Matrix matrix, Input input, Epilogue epilogue) {
  using Tiler = Tiling<Shape, Matrix, Epilogue>;
  constexpr int COLUMNS = Matrix::COLUMNS;
  Range share = Tiler::share(consumer.slice, matrix);
  if (Tiler::is_empty(share)) return;
  HeldInput<Tiler::WARP_SEGMENTS> held;
  for_pieces<Tiler::GROUP_OUTPUTS, Tiler::LARGEST_SHARE>(share, [&](Range group) INLINED {
    // A wide group's epilogue runs in several pieces.
    constexpr int PIECES = ceil_div(min_of(Tiler::GROUP_OUTPUTS, Tiler::LARGEST_SHARE), Shape::GROUP_OUTPUTS);
    auto product_of = [&](int piece) {
      int first = group.begin + piece * Shape::GROUP_OUTPUTS, output = first + consumer.first_output() + consumer.lane;
      int row = consumer.output_row(), number = u32(first - share.begin) / Shape::GROUP_OUTPUTS;
      return Product{row, output, number, 0, row < Shape::ROWS && output < group.end};
    };
    epilogue.prepare(consumer, product_of(0));
    u32 biases[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES * Matrix::HAS_BIAS; piece++)
      biases[piece] = load_element(matrix.bias + min_of(product_of(piece).index, group.end - 1));
    if constexpr (Tiler::IS_WIDE) consumer.sync();  // the last epilogue may still be reading its sums

    // Where all spans have the same outputs and the same unit, their sums stay in registers until the last.
    constexpr bool KEEPS_SUMS = Tiler::HAS_ONE_STAGE_DOWN && Input::HAS_FIXED_UNIT;
    auto products = products_for<Shape, Tiler>(consumer.lane);
    for_pieces<Tiler::SPAN_COLUMNS, COLUMNS>({0, matrix.columns()}, [&](Range span) INLINED {
      auto receive_span = [&]() INLINED {
        if (Tiler::SPAN_COLUMNS == COLUMNS && group.begin != share.begin) return;
        consumer.enter(PHASE);
        receive<Tiler>(consumer, input, span, held);
        consumer.enter(PHASE + 1);
      };
      // Whichever arrives first is read first. Experts' weights are requested only after routing, when the input is
      // already there, and normalising several rows leaves registers for only a small stage of integer weights.
      constexpr bool IS_SMALL = Tiler::Format::IS_INTEGER && Tiler::HAS_WHOLE_ROWS && Tiler::WARP_SEGMENTS <= 3;
      constexpr bool IS_INPUT_FIRST = Matrix::IS_GATHERED || (!Shape::ONE_ROW && Input::IS_NORMED && !IS_SMALL);
      if constexpr (IS_INPUT_FIRST) receive_span();
      SpanProduct<PHASE + 2, Shape, Tiler> product(consumer, products, group, span);
      if constexpr (!IS_INPUT_FIRST) receive_span();
      product.run(held.operands, held.scale.unit);
      if constexpr (!KEEPS_SUMS) product.store_sums(held.scale.unit);
    });
    if constexpr (KEEPS_SUMS)
      products.store(partial_sums_of<Tiler>(consumer, consumer.counters.sums_side, consumer.warp), 0, held.scale.unit,
                     false, consumer.lane);

    int side = Input::IS_NORMED ? sync_with_squares(consumer, held.scale) : sync_partials(consumer);
    if (consumer.output_row() >= Shape::ROWS) return;
    auto row_factor = [&](int row) { return Input::IS_NORMED ? inverse_rms_of<COLUMNS>(consumer, side, row) : 1; };
    auto value_of = [&](int piece, int row, float factor) {
      int place = row * Tiler::SUMS_ROW_SIZE + product_of(piece).index - group.begin;
      float value =
          factor * sum_of<WARPS>([&](int warp) { return partial_sums_of<Tiler>(consumer, side, warp)[place]; });
      return Matrix::HAS_BIAS ? value + to_float(biases[piece]) : value;
    };
    // The pieces' long chains of dependent instructions overlap if no branch comes between them. Only the last of
    // several groups can be much shorter than its pieces.
    auto is_empty = [&](int piece) {
      return group.begin + piece * Shape::GROUP_OUTPUTS + consumer.first_output() >= group.end;
    };
    if (is_empty(0)) return;
    float own_factor = row_factor(consumer.output_row()), values[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) values[piece] = value_of(piece, consumer.output_row(), own_factor);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
      if (piece && Tiler::LARGEST_SHARE > Tiler::GROUP_OUTPUTS && is_empty(piece)) return;
      Product result = product_of(piece);
      result.value = values[piece];
      if constexpr (Epilogue::SEES_OTHER_ROWS)
        epilogue.finish(consumer, result, [&](int row) { return value_of(piece, row, row_factor(row)); });
      else
        epilogue.finish(consumer, result);
    }
  });
  if constexpr (Tiler::IS_WIDE) consumer.sync();
}
