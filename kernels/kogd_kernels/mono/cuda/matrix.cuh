// Multiplies a few rows of activations by a weight matrix. Blocks split its outputs, and a block's warps its columns.
#pragma once
#include "lone_inputs.cuh"
#include "many_inputs.cuh"
#include "outputs.cuh"
#include "tiling.cuh"

template <int PHASE, class Shape, class Matrix, class Input, class Target>
DEVICE void multiply(Loader<Shape>& loader, Matrix matrix, Input, Target) {
  using Cut = Tiling<Shape, Matrix, Target>;
  Range share = Cut::share(loader.slice, matrix);
  if (Cut::is_empty(share)) return;
  loader.stream.allow_prefetch(Cut::IS_IN_MEMORY_ORDER ? matrix.end_of_run(share) : nullptr);
  for_pieces<Shape::GROUP_OUTPUTS, Cut::LARGEST_SHARE>(share, [&](Range group) INLINED {
    for_pieces<Cut::SPAN_COLUMNS, Matrix::COLUMNS>({0, matrix.columns()}, [&](Range span) INLINED {
#pragma unroll 1
      for (auto stage = Stage<Cut>::first(group, span);; stage = stage.next()) {
        matrix.copy(loader.stream, stage.first_output, stage.height(), stage.first_column, stage.width());
        if (stage.is_last()) break;
      }
    });
  });
}

// One warp's products of a group's outputs with a span's columns. Its registers always hold the next stage's weights:
// the first are read while the input is still on its way, and later ones while the tensor cores work.
template <int STARVED_PHASE, class Shape, class Cut, class Format> struct SpanProduct {
  static constexpr int TILES = Cut::TILES, SEGMENTS = Cut::WARP_SEGMENTS;

  Worker<Shape>& worker;
  Stage<Cut> stage;
  typename Format::Segment weights[SEGMENTS][TILES];
  typename Format::Sums sums[TILES];

  DEVICE SpanProduct(Worker<Shape>& worker, Range group, Range span)
      : worker(worker), stage(Stage<Cut>::first(group, span)) {
    const char* copied = take(stage);
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) load_weights(segment, stage, copied);
    worker.stream.release();
  }

  // Adds the products, times `unit`, to the warp's partial sums. Many rows bring their operands; a lone row's are held.
  DEVICE void run(Operands<SEGMENTS>& operands, float unit) {
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) load_held(operands, segment, stage);
#pragma unroll 1
    while (!stage.is_last()) {
      Stage<Cut> next = stage.next();
      const char* copied = take(next);
#pragma unroll
      for (int segment = 0; segment < SEGMENTS; segment++) {
        accumulate(operands, segment);
        load_weights(segment, next, copied);
        if constexpr (!Cut::HAS_WHOLE_ROWS) load_held(operands, segment, next);
      }
      worker.stream.release();
      if (stage.ends_its_rows()) store_sums(unit);
      stage = next;
    }
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++) accumulate(operands, segment);
    store_sums(unit);
  }

 private:
  DEVICE int tile_row() const { return u32(worker.lane) / 4; }

  DEVICE const char* take(const Stage<Cut>& wanted) {
    return worker.take(Format::bytes(wanted.height(), wanted.width()), STARVED_PHASE);
  }

  // Past the stage's last segment, that segment is read again, and multiplied by zero.
  DEVICE void load_weights(int segment, const Stage<Cut>& from, const char* copied) {
    bool is_surely_inside = Cut::HAS_WHOLE_ROWS && (segment + 1) * SWEEP_COLUMNS <= Cut::COLUMNS;
    u32 width = from.width(), column = segment_column(worker, segment);
    if (!is_surely_inside) column = lesser<int>(column, width - SEGMENT_COLUMNS);
    if constexpr (Cut::PANEL_COLUMNS > 0) {
      width = Cut::PANEL_COLUMNS;
      copied += column / width * Format::bytes(from.height(), width), column %= width;
    }
#pragma unroll
    for (int tile = 0; tile < TILES; tile++)
      weights[segment][tile] = Format::load(copied, from.height(), width, tile, column, worker.lane);
  }

  DEVICE void load_held(Operands<SEGMENTS>& operands, int segment, const Stage<Cut>& from) {
    int column = from.first_column - from.span.begin + segment_column(worker, segment) + (worker.lane & 3) * 16;
    auto held = (const uint4*)&worker.scratch.inputs[column];
    if (Shape::IS_LONE && tile_row() == 0) operands[segment][0] = held[0], operands[segment][1] = held[1];
  }

  DEVICE void accumulate(const Operands<SEGMENTS>& operands, int segment) {
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) Format::accumulate(sums[tile], operands[segment], weights[segment][tile]);
  }

  DEVICE void store_sums(float unit) {
    int first = tile_row() * Shape::SUMS_ROW_SIZE + stage.first_output - stage.group.begin + (worker.lane & 3) * 2;
    float* partial_sums = worker.scratch.partial_sums[worker.counters.sums_side][worker.warp];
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

template <class Cut, class Shape, class Input>
DEVICE void receive(Worker<Shape>& worker, Input input, Range span, InputScale& scale,
                    Operands<Cut::WARP_SEGMENTS>& operands) {
  if (span.begin == 0) scale = {};
  if constexpr (Shape::IS_LONE)
    hold<typename Cut::Format, Cut::COLUMNS, Cut::SPAN_COLUMNS, Cut::HELD_COLUMNS>(worker, input, span.begin, scale);
  else
    fetch<typename Cut::Format>(worker, input, span, scale, operands);
}

// PHASE and the two after it name the wait for the input, the work, and the wait for weights.
template <int PHASE, class Shape, class Matrix, class Input, class Target>
DEVICE void multiply(Worker<Shape>& worker, Matrix matrix, Input input, Target output) {
  using Cut = Tiling<Shape, Matrix, Target>;
  constexpr int COLUMNS = Matrix::COLUMNS;
  Range share = Cut::share(worker.slice, matrix);
  if (Cut::is_empty(share)) return;
  InputScale scale;
  Operands<Cut::WARP_SEGMENTS> operands = {};
  for_pieces<Shape::GROUP_OUTPUTS, Cut::LARGEST_SHARE>(share, [&](Range group) INLINED {
    int my_row = worker.output_row(), warp_output = group.begin + worker.first_output(),
        my_output = warp_output + worker.lane, group_number = u32(group.begin - share.begin) / Shape::GROUP_OUTPUTS;
    Product result{my_row, my_output, group_number, 0, my_row < Shape::ROWS && my_output < group.end};
    output.prepare(worker, result);
    u32 bias = 0;
    if constexpr (Matrix::HAS_BIAS) bias = load_element(matrix.bias + lesser(my_output, group.end - 1));

    for_pieces<Cut::SPAN_COLUMNS, COLUMNS>({0, matrix.columns()}, [&](Range span) INLINED {
      auto receive_span = [&]() INLINED {
        if (Cut::SPAN_COLUMNS == COLUMNS && group.begin != share.begin) return;
        worker.enter(PHASE);
        receive<Cut>(worker, input, span, scale, operands);
        worker.enter(PHASE + 1);
      };
      // Whichever comes first is read first. Experts' weights are asked for only once the input is there, and norming
      // many rows takes the registers that the weights would.
      constexpr bool IS_INPUT_FIRST = Matrix::HAS_SEAMS || (!Shape::IS_LONE && Input::IS_NORMED);
      if constexpr (IS_INPUT_FIRST) receive_span();
      SpanProduct<PHASE + 2, Shape, Cut, typename Matrix::Format> product(worker, group, span);
      if constexpr (!IS_INPUT_FIRST) receive_span();
      product.run(operands, scale.unit);
    });

    int side = Input::IS_NORMED ? meet_with_squares(worker, scale) : meet(worker);
    if (my_row >= Shape::ROWS || warp_output >= group.end) return;
    auto value_of = [&](int row) {
      int place = row * Shape::SUMS_ROW_SIZE + my_output - group.begin;
      float value = sum_of<WARPS>([&](int warp) { return worker.scratch.partial_sums[side][warp][place]; });
      if constexpr (Input::IS_NORMED) value *= inverse_root_of_squares<COLUMNS>(worker, side, row);
      return Matrix::HAS_BIAS ? value + widen(bias) : value;
    };
    result.value = value_of(my_row);
    if constexpr (Target::SEES_OTHER_ROWS)
      output.finish(worker, result, value_of);
    else
      output.finish(worker, result);
  });
}
