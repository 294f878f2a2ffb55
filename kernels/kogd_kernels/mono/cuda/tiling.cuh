// A weight matrix, and how a block's share of it is cut up. Both roles walk the pieces in one order, from the outside
// in: groups of outputs that are finished together, spans of columns whose input is held together, and stages.
#pragma once
#include "formats.cuh"
#include "roles.cuh"

template <class WeightFormat, int OUTPUT_COUNT, int COLUMN_COUNT, bool BIASED = false> struct Matrix {
  using Format = WeightFormat;
  static constexpr int OUTPUTS = OUTPUT_COUNT, COLUMNS = COLUMN_COUNT;
  static constexpr bool HAS_BIAS = BIASED;
  static_assert(COLUMNS % SEGMENT_COLUMNS == 0);
  // For matrices that are pieced together (see experts.cuh): a stage holds whole panels of this width, one after the
  // other; or its outputs must start at a multiple of its height. They may be smaller than OUTPUTS and COLUMNS say.
  static constexpr int PANEL_COLUMNS = 0;
  static constexpr bool HAS_SEAMS = false;

  const void* weights;
  const Element* bias = nullptr;

  DEVICE int outputs() const { return OUTPUTS; }
  DEVICE int columns() const { return COLUMNS; }

  DEVICE const char* row(int output) const {
    return (const char*)weights + u64(u32(output) / Format::ROW_UNIT) * Format::bytes(Format::ROW_UNIT, COLUMNS);
  }

  // Of matrices that are stacked over layers, lanes or experts.
  DEVICE Matrix in_stack(u32 index) const {
    return {(const char*)weights + index * u64(row(OUTPUTS) - row(0)), bias + index * OUTPUTS};
  }

  // How far this block's copies of a share go through memory in order.
  DEVICE const char* end_of_run(Range share) const { return row(share.end); }

  template <class Stream> DEVICE void copy(Stream& stream, int output, int height, int column, int width) const {
    const char* first = row(output) + Format::bytes(Format::ROW_UNIT, column);
    if (width == COLUMNS) return stream.copy(first, Format::bytes(height, width));
    stream.copy(first, Format::bytes(Format::ROW_UNIT, width), u32(height) / Format::ROW_UNIT,
                stream.lane * Format::bytes(Format::ROW_UNIT, COLUMNS));
  }
};

template <class Shape, class Matrix, class Target> struct Tiling {
  using Format = typename Matrix::Format;
  static constexpr int COLUMNS = Matrix::COLUMNS, PANEL_COLUMNS = Matrix::PANEL_COLUMNS;
  static constexpr int SWEEPS = divide_up(COLUMNS, SWEEP_COLUMNS);
  static constexpr int LEAST_UNIT = greater(Target::UNIT, Format::ROW_UNIT);
  static constexpr int NEEDED_OUTPUTS = Shape::Slice::largest_share(Matrix::OUTPUTS, LEAST_UNIT);

  static DEVICE constexpr bool fits(int tiles, int columns) {
    int segments = divide_up(columns, SWEEP_COLUMNS), height = lesser(tiles * TILE_OUTPUTS, NEEDED_OUTPUTS);
    return Format::bytes(height, columns) <= STAGE_BYTES && segments <= MAX_WARP_SEGMENTS && tiles * segments <= 8;
  }

  static constexpr bool HAS_WHOLE_ROWS = !PANEL_COLUMNS && fits(1, COLUMNS);

  static DEVICE constexpr int stage_columns() {
    if (HAS_WHOLE_ROWS) return COLUMNS;
    if (PANEL_COLUMNS) {
      int segments = 1;
      while (segments * SWEEP_COLUMNS % greater(PANEL_COLUMNS, 1)) segments++;
      return lesser(MAX_WARP_SEGMENTS / segments, divide_up(SWEEPS, segments)) * segments * SWEEP_COLUMNS;
    }
    // Wide, because the loader issues one copy for each row, and a copy of under 3 kB cannot keep memory busy.
    return (divide_up(SWEEPS, 3) * 3 < divide_up(SWEEPS, 4) * 4 || !fits(1, 4 * SWEEP_COLUMNS) ? 3 : 4) * SWEEP_COLUMNS;
  }

  static DEVICE constexpr int stage_tiles() {
    int tiles = 1;
    while (tiles < 4 && tiles * TILE_OUTPUTS < NEEDED_OUTPUTS && fits(2 * tiles, stage_columns())) tiles *= 2;
    return tiles;
  }

  static constexpr int STAGE_COLUMNS = stage_columns(), WARP_SEGMENTS = divide_up(STAGE_COLUMNS, SWEEP_COLUMNS);
  static constexpr int TILES = stage_tiles(), STAGE_OUTPUTS = TILES * TILE_OUTPUTS;
  static constexpr int UNIT = Matrix::HAS_SEAMS ? STAGE_OUTPUTS : LEAST_UNIT;
  static constexpr int LARGEST_SHARE = Shape::Slice::largest_share(Matrix::OUTPUTS, UNIT);

  static constexpr int PADDED_STAGE_COLUMNS = WARP_SEGMENTS * SWEEP_COLUMNS;
  static constexpr int SPAN_STAGES = Shape::IS_LONE ? Shape::INPUT_COLUMNS / PADDED_STAGE_COLUMNS : 1;
  static constexpr int HELD_COLUMNS =
      PADDED_STAGE_COLUMNS * lesser(divide_up(COLUMNS, PADDED_STAGE_COLUMNS), SPAN_STAGES);
  static constexpr int SPAN_COLUMNS = lesser(COLUMNS, HELD_COLUMNS);
  static constexpr bool IS_IN_MEMORY_ORDER = SPAN_COLUMNS == COLUMNS;
  static_assert(fits(TILES, STAGE_COLUMNS) && Shape::GROUP_OUTPUTS % STAGE_OUTPUTS == 0 && Matrix::OUTPUTS % UNIT == 0);

  static DEVICE Range share(typename Shape::Slice slice, Matrix matrix) { return slice.share(matrix.outputs(), UNIT); }
  static DEVICE bool is_empty(Range share) {
    bool is_never_empty = Matrix::OUTPUTS / UNIT >= Shape::BLOCKS && (Shape::IS_LONE || !Matrix::HAS_SEAMS);
    return !is_never_empty && share.begin == share.end;
  }
};

// Calls `visit` for each piece of `whole`. LONGEST bounds its length, so that a lone piece needs no loop.
template <int PIECE, int LONGEST, class Visit> DEVICE void for_pieces(Range whole, Visit visit) {
  if constexpr (LONGEST <= PIECE) {
    visit(whole);
  } else {
#pragma unroll 1
    for (int begin = whole.begin; begin < whole.end; begin += PIECE)
      visit(Range{begin, lesser(begin + PIECE, whole.end)});
  }
}

// One stage of a group and a span. Stages go along the columns first, and then down the outputs.
template <class Cut> struct Stage {
  Range group, span;
  int first_output, first_column;

  static DEVICE Stage first(Range group, Range span) { return {group, span, group.begin, span.begin}; }

  DEVICE int height() const { return lesser(Cut::STAGE_OUTPUTS, group.end - first_output); }
  DEVICE int width() const {
    return Cut::HAS_WHOLE_ROWS ? Cut::COLUMNS : lesser(Cut::STAGE_COLUMNS, span.end - first_column);
  }
  DEVICE bool ends_its_rows() const { return Cut::HAS_WHOLE_ROWS || first_column + Cut::STAGE_COLUMNS >= span.end; }
  DEVICE bool is_last() const {
    return ends_its_rows() &&
           (Cut::LARGEST_SHARE <= Cut::STAGE_OUTPUTS || first_output + Cut::STAGE_OUTPUTS >= group.end);
  }
  DEVICE Stage next() const {
    if (ends_its_rows()) return {group, span, first_output + Cut::STAGE_OUTPUTS, span.begin};
    return {group, span, first_output, first_column + Cut::STAGE_COLUMNS};
  }
};
