// Multiplies a few rows of activations by a weight matrix. Blocks split its outputs, and a block's warps its columns.
#pragma once
#include "ops/epilogues.cuh"
#include "ops/multi_row_inputs.cuh"
#include "ops/single_row_inputs.cuh"
#include "ops/tiling.cuh"

template <int PHASE, class Shape, class Matrix, class Input, class Epilogue>
DEVICE void multiply(Producer<Shape>& producer, Matrix matrix, Input, Epilogue) {
  using Tiler = Tiling<Shape, Matrix, Epilogue>;
  Range share = Tiler::share(producer.slice, matrix);
  if (Tiler::is_empty(share)) return;
  producer.pipe.allow_prefetch(Tiler::IS_IN_MEMORY_ORDER ? matrix.end_of_run(share) : nullptr);
  for_pieces<Shape::GROUP_OUTPUTS, Tiler::LARGEST_SHARE>(share, [&](Range group) INLINED {
    for_pieces<Tiler::SPAN_COLUMNS, Matrix::COLUMNS>({0, matrix.columns()}, [&](Range span) INLINED {
#pragma unroll 1
      for (auto stage = Stage<Tiler>::first(group, span);; stage = stage.next()) {
        matrix.copy(producer.pipe, stage.first_output, stage.height(), stage.first_column, stage.width());
        if (stage.is_last()) break;
      }
    });
  });
}

// One warp's matmul of a group's outputs with a span's columns. The next stage's weights are always in registers: the
// first are read while the input is still in flight, and later ones while the tensor cores work.
template <int STARVED_PHASE, class Shape, class Tiler, class Format> struct SpanProduct {
  static constexpr int TILES = Tiler::TILES, SEGMENTS = Tiler::WARP_SEGMENTS;

  Consumer<Shape>& consumer;
  Stage<Tiler> stage;
  typename Format::Segment weights[SEGMENTS][TILES];
  typename Format::Sums sums[TILES];

  DEVICE SpanProduct(Consumer<Shape>& consumer, Range group, Range span)
      : consumer(consumer), stage(Stage<Tiler>::first(group, span)) {
    const char* copied = acquire(stage);
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) load_weights(segment, stage, copied);
    consumer.pipe.release();
  }

  // Adds the products, times `unit`, to the warp's partial sums. A single row's `operands` come from shared memory.
  DEVICE void run(Operands<SEGMENTS>& operands, float unit) {
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) load_held(operands, segment, stage);
#pragma unroll 1
    while (!stage.is_last()) {
      Stage<Tiler> next = stage.next();
      const char* copied = acquire(next);
#pragma unroll
      for (int segment = 0; segment < SEGMENTS; segment++) {
        accumulate(operands, segment);
        load_weights(segment, next, copied);
        if constexpr (!Tiler::HAS_WHOLE_ROWS) load_held(operands, segment, next);
      }
      consumer.pipe.release();
      if (stage.ends_its_rows()) store_sums(unit);
      stage = next;
    }
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) accumulate(operands, segment);
    store_sums(unit);
  }

 private:
  DEVICE int tile_row() const { return u32(consumer.lane) / 4; }

  DEVICE const char* acquire(const Stage<Tiler>& wanted) {
    return consumer.acquire(Format::bytes(wanted.height(), wanted.width()), STARVED_PHASE);
  }

  // Past the stage's last segment, that segment is read again, and multiplied by zero.
  DEVICE void load_weights(int segment, const Stage<Tiler>& from, const char* copied) {
    bool is_surely_inside = Tiler::HAS_WHOLE_ROWS && (segment + 1) * SWEEP_COLUMNS <= Tiler::COLUMNS;
    u32 width = from.width(), column = segment_column(consumer, segment);
    if (!is_surely_inside) column = min_of<int>(column, width - SEGMENT_COLUMNS);
    if constexpr (Tiler::PANEL_COLUMNS > 0) {
      width = Tiler::PANEL_COLUMNS;
      copied += column / width * Format::bytes(from.height(), width), column %= width;
    }
#pragma unroll
    for (int tile = 0; tile < TILES; tile++)
      weights[segment][tile] = Format::load(copied, from.height(), width, tile, column, consumer.lane);
  }

  DEVICE void load_held(Operands<SEGMENTS>& operands, int segment, const Stage<Tiler>& from) {
    int column = from.first_column - from.span.begin + segment_column(consumer, segment) + (consumer.lane & 3) * 16;
    auto held = (const uint4*)&consumer.scratch.inputs[column];
    if (Shape::ONE_ROW && tile_row() == 0) operands[segment][0] = held[0], operands[segment][1] = held[1];
  }

  DEVICE void accumulate(const Operands<SEGMENTS>& operands, int segment) {
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) Format::accumulate(sums[tile], operands[segment], weights[segment][tile]);
  }

  DEVICE void store_sums(float unit) {
    int first = tile_row() * Shape::SUMS_ROW_SIZE + stage.first_output - stage.group.begin + (consumer.lane & 3) * 2;
    float* partial_sums = consumer.scratch.partial_sums[consumer.counters.sums_side][consumer.warp];
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      float2 total = sums[tile].total();
      total = {total.x * unit, total.y * unit}, sums[tile] = {};
      if (tile_row() >= Shape::ROWS) continue;
      auto& pair = (float2&)partial_sums[first + tile * TILE_OUTPUTS];
      pair = stage.span.begin ? float2{pair.x + total.x, pair.y + total.y} : total;
    }
  }
};

template <class Tiler, class Shape, class Input>
DEVICE void receive(Consumer<Shape>& consumer, Input input, Range span, InputScale& scale,
                    Operands<Tiler::WARP_SEGMENTS>& operands) {
  if (span.begin == 0) scale = {};
  if constexpr (Shape::ONE_ROW)
    load_to_shared<typename Tiler::Format, Tiler::COLUMNS, Tiler::SPAN_COLUMNS, Tiler::HELD_COLUMNS>(consumer, input,
                                                                                                     span.begin, scale);
  else
    load_to_registers<typename Tiler::Format>(consumer, input, span, scale, operands);
}

// PHASE and the two after it name the wait for the input, the work, and the wait for weights.
template <int PHASE, class Shape, class Matrix, class Input, class Epilogue>
DEVICE void multiply(Consumer<Shape>& consumer, Matrix matrix, Input input, Epilogue epilogue) {
  using Tiler = Tiling<Shape, Matrix, Epilogue>;
  constexpr int COLUMNS = Matrix::COLUMNS;
  Range share = Tiler::share(consumer.slice, matrix);
  if (Tiler::is_empty(share)) return;
  InputScale scale;
  Operands<Tiler::WARP_SEGMENTS> operands = {};
  for_pieces<Shape::GROUP_OUTPUTS, Tiler::LARGEST_SHARE>(share, [&](Range group) INLINED {
    int my_row = consumer.output_row(), warp_output = group.begin + consumer.first_output(),
        my_output = warp_output + consumer.lane, group_number = u32(group.begin - share.begin) / Shape::GROUP_OUTPUTS;
    Product result{my_row, my_output, group_number, 0, my_row < Shape::ROWS && my_output < group.end};
    epilogue.prepare(consumer, result);
    u32 bias = 0;
    if constexpr (Matrix::HAS_BIAS) bias = load_element(matrix.bias + min_of(my_output, group.end - 1));

    for_pieces<Tiler::SPAN_COLUMNS, COLUMNS>({0, matrix.columns()}, [&](Range span) INLINED {
      auto receive_span = [&]() INLINED {
        if (Tiler::SPAN_COLUMNS == COLUMNS && group.begin != share.begin) return;
        consumer.enter(PHASE);
        receive<Tiler>(consumer, input, span, scale, operands);
        consumer.enter(PHASE + 1);
      };
      // Whichever arrives first is read first. Experts' weights are requested only after routing, when the input is
      // already there, and normalising several rows needs the registers that the weights would take.
      constexpr bool IS_INPUT_FIRST = Matrix::IS_GATHERED || (!Shape::ONE_ROW && Input::IS_NORMED);
      if constexpr (IS_INPUT_FIRST) receive_span();
      SpanProduct<PHASE + 2, Shape, Tiler, typename Matrix::Format> product(consumer, group, span);
      if constexpr (!IS_INPUT_FIRST) receive_span();
      product.run(operands, scale.unit);
    });

    int side = Input::IS_NORMED ? sync_with_squares(consumer, scale) : sync_partials(consumer);
    if (my_row >= Shape::ROWS || warp_output >= group.end) return;
    auto value_of = [&](int row) {
      int place = row * Shape::SUMS_ROW_SIZE + my_output - group.begin;
      float value = sum_of<WARPS>([&](int warp) { return consumer.scratch.partial_sums[side][warp][place]; });
      if constexpr (Input::IS_NORMED) value *= inverse_rms_of<COLUMNS>(consumer, side, row);
      return Matrix::HAS_BIAS ? value + to_float(bias) : value;
    };
    result.value = value_of(my_row);
    if constexpr (Epilogue::SEES_OTHER_ROWS)
      epilogue.finish(consumer, result, value_of);
    else
      epilogue.finish(consumer, result);
  });
}
