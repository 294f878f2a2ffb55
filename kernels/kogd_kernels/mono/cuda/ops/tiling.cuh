// A weight matrix, and how a block's share of it is tiled. Producer and consumers walk the same nested loops: groups of
// outputs that share an epilogue, spans of columns whose input is loaded together, and pipeline stages.
#pragma once
#include "ops/formats.cuh"
#include "runtime/roles.cuh"

template <class WeightFormat, int OUTPUT_COUNT, int COLUMN_COUNT, bool BIASED = false> struct Matrix {
  using Format = WeightFormat;
  static constexpr int OUTPUTS = OUTPUT_COUNT, COLUMNS = COLUMN_COUNT;
  static constexpr bool HAS_BIAS = BIASED;
  static_assert(COLUMNS % SEGMENT_COLUMNS == 0);
  // For matrices gathered from several experts (see moe.cuh), which may be smaller than OUTPUTS and COLUMNS say. A
  // stage holds whole panels of PANEL_COLUMNS; or, if IS_GATHERED, starts at a multiple of its height.
  static constexpr int PANEL_COLUMNS = 0;
  static constexpr bool IS_GATHERED = false;

  const void* weights;
  const Element* bias = nullptr;

  DEVICE int outputs() const { return OUTPUTS; }
  DEVICE int columns() const { return COLUMNS; }

  DEVICE const char* row(int output) const {
    return (const char*)weights + u64(u32(output) / Format::ROW_UNIT) * Format::bytes(Format::ROW_UNIT, COLUMNS);
  }

  // One of the matrices that are stacked over layers, Laneformer lanes or experts.
  DEVICE Matrix in_stack(u32 index) const {
    return {(const char*)weights + index * u64(row(OUTPUTS) - row(0)), bias + index * OUTPUTS};
  }

  // The end of the contiguous memory that this block's copies read in order.
  DEVICE const char* end_of_run(Range share) const { return row(share.end); }

  template <class Writer> DEVICE void copy(Writer& pipe, int output, int height, int column, int width) const {
    const char* first = row(output) + Format::bytes(Format::ROW_UNIT, column);
    if (width == COLUMNS) return pipe.copy(first, Format::bytes(height, width));
    pipe.copy(first, Format::bytes(Format::ROW_UNIT, width), u32(height) / Format::ROW_UNIT,
              pipe.lane * Format::bytes(Format::ROW_UNIT, COLUMNS));
  }
};

struct StageSize {
  int tiles, columns;
};

// Chooses the size of a stage, for a block that has up to NEEDED_OUTPUTS of a matrix's outputs.
template <class Shape, class Matrix, int NEEDED_OUTPUTS, int GROUP_OUTPUTS> struct StageSizer {
  using Format = typename Matrix::Format;
  static constexpr int COLUMNS = Matrix::COLUMNS, PANEL_COLUMNS = Matrix::PANEL_COLUMNS;
  static constexpr int SWEEPS = ceil_div(COLUMNS, SWEEP_COLUMNS);
  // Integer codes take few registers and few bytes, so their stages hold more cells.
  static constexpr int WANTED_BYTES =
      min_of(Format::IS_INTEGER ? INTEGER_STAGE_BYTES : STAGE_BYTES, Shape::RING_BYTES / 3);
  static constexpr int MAX_BYTES =
      max_of<int>(WANTED_BYTES, Format::bytes(TILE_OUTPUTS, max_of(PANEL_COLUMNS, SWEEP_COLUMNS)));
  static_assert(MAX_BYTES <= Shape::RING_BYTES);
  static constexpr int MAX_CELLS = Format::IS_INTEGER ? (Shape::ONE_ROW ? 16 : 12) : 8;
  static constexpr int MAX_SEGMENTS = Format::IS_INTEGER && Shape::ONE_ROW ? 2 * MAX_WARP_SEGMENTS : MAX_WARP_SEGMENTS;

  static DEVICE constexpr bool fits(int tiles, int columns) {
    int segments = ceil_div(columns, SWEEP_COLUMNS), height = min_of(tiles * TILE_OUTPUTS, NEEDED_OUTPUTS);
    return Format::bytes(height, columns) <= MAX_BYTES && segments <= MAX_SEGMENTS && tiles * segments <= MAX_CELLS;
  }

  // The columns of as many whole panels as fit in this many segments for each warp.
  static DEVICE constexpr int whole_panels(int segments) {
    return segments * SWEEP_COLUMNS / max_of(PANEL_COLUMNS, 1) * PANEL_COLUMNS;
  }

  static DEVICE constexpr int widest_columns() {
    if (!PANEL_COLUMNS && fits(1, COLUMNS)) return COLUMNS;
    if (PANEL_COLUMNS) {  // the widest of those whose warps multiply the least padding
      int best = 1;
      for (int segments = 2; whole_panels(best) < COLUMNS && fits(1, whole_panels(segments)); segments++)
        if (whole_panels(segments) * best >= whole_panels(best) * segments) best = segments;
      return whole_panels(best);
    }
    // Stages are wide because TMA takes one copy for each row, and one under 3 kB cannot keep memory busy.
    int segments = min_of(MAX_WARP_SEGMENTS, SWEEPS);
    while (!fits(1, segments * SWEEP_COLUMNS)) segments--;
    bool pads_more_than_three = segments == 4 && ceil_div(SWEEPS, 3) * 3 < ceil_div(SWEEPS, 4) * 4;
    return (pads_more_than_three ? 3 : segments) * SWEEP_COLUMNS;
  }

  // For formats that are bound by memory.
  static DEVICE constexpr StageSize widest() {
    int tiles = 1;
    while (tiles < 4 && tiles * TILE_OUTPUTS < NEEDED_OUTPUTS && fits(2 * tiles, widest_columns())) tiles *= 2;
    return {tiles, widest_columns()};
  }

  // For formats that are bound by instructions. The costs are rough, in units of one cell's product.
  static DEVICE constexpr StageSize cheapest() {
    constexpr int STAGE_COST = 5, POLL_COST = 24;
    StageSize best = {};
    for (int tiles = 1, least = 1 << 30; tiles <= 4; tiles *= 2)
      for (int segments = 1; segments <= SWEEPS + 3; segments++) {
        int columns = PANEL_COLUMNS ? whole_panels(segments) : min_of(segments * SWEEP_COLUMNS, COLUMNS);
        if (!columns || !fits(tiles, columns)) continue;
        int across = ceil_div(COLUMNS, columns), down = ceil_div(NEEDED_OUTPUTS, tiles * TILE_OUTPUTS);
        int cells = max_of(tiles, Shape::ONE_ROW ? 1 : 2) * segments,
            reloads = Shape::ONE_ROW && across > 1 ? segments : 0;
        int polls = Shape::ONE_ROW || across == 1 ? 0 : across * ceil_div(NEEDED_OUTPUTS, GROUP_OUTPUTS);
        int cost = across * down * (STAGE_COST + cells + reloads) + polls * POLL_COST;
        if (cost < least) least = cost, best = {tiles, columns};
      }
    return best;
  }
};

template <class Shape, class Matrix, class Epilogue> struct Tiling {
  using Format = typename Matrix::Format;
  static constexpr int COLUMNS = Matrix::COLUMNS, PANEL_COLUMNS = Matrix::PANEL_COLUMNS;
  static constexpr int MIN_UNIT = max_of(Epilogue::UNIT, Format::ROW_UNIT);
  static constexpr int NEEDED_OUTPUTS = Shape::Slice::largest_share(Matrix::OUTPUTS, MIN_UNIT);
  // Each group stops the products for a barrier and an epilogue, and receives a long input again. So with several rows,
  // groups are wider than the epilogue's threads where possible. Their partial sums are not double-buffered.
  static constexpr bool IS_WIDE = !Shape::ONE_ROW && Epilogue::IS_STATELESS && NEEDED_OUTPUTS > Shape::GROUP_OUTPUTS;
  static constexpr int GROUP_OUTPUTS = IS_WIDE ? WIDE_GROUP_OUTPUTS : Shape::GROUP_OUTPUTS;
  static constexpr int SUMS_ROW_SIZE = GROUP_OUTPUTS + Shape::SUMS_PADDING;
  using Sizer = StageSizer<Shape, Matrix, NEEDED_OUTPUTS, GROUP_OUTPUTS>;
  static constexpr StageSize SIZE = Format::IS_INTEGER ? Sizer::cheapest() : Sizer::widest();

  static constexpr int STAGE_COLUMNS = SIZE.columns, WARP_SEGMENTS = ceil_div(STAGE_COLUMNS, SWEEP_COLUMNS);
  static constexpr bool HAS_WHOLE_ROWS = !PANEL_COLUMNS && STAGE_COLUMNS == COLUMNS;
  static constexpr int NARROWEST_STAGE = HAS_WHOLE_ROWS                         ? COLUMNS
                                         : PANEL_COLUMNS || !Format::IS_INTEGER ? 0
                                                                                : (COLUMNS - 1) % STAGE_COLUMNS + 1;
  static constexpr int TILES = SIZE.tiles, STAGE_OUTPUTS = TILES * TILE_OUTPUTS;
  static constexpr int UNIT = Matrix::IS_GATHERED ? STAGE_OUTPUTS : MIN_UNIT;
  static constexpr int LARGEST_SHARE = Shape::Slice::largest_share(Matrix::OUTPUTS, UNIT);

  static constexpr int PADDED_COLUMNS = WARP_SEGMENTS * SWEEP_COLUMNS;
  // Panels need not fill whole sweeps. A single row's input is then held with this many zeros after each stage's.
  static constexpr int GAP_COLUMNS = PANEL_COLUMNS ? PADDED_COLUMNS - STAGE_COLUMNS : 0;
  static constexpr int SPAN_STAGES =
      Shape::ONE_ROW ? min_of(ceil_div(COLUMNS, STAGE_COLUMNS), Shape::INPUT_COLUMNS / PADDED_COLUMNS) : 1;
  static constexpr int HELD_COLUMNS = SPAN_STAGES * PADDED_COLUMNS;
  static constexpr int SPAN_COLUMNS = min_of(COLUMNS, SPAN_STAGES* STAGE_COLUMNS);
  static constexpr bool IS_IN_MEMORY_ORDER = SPAN_COLUMNS == COLUMNS;
  // The next span's input is requested before this one's products, where there are registers to hold it.
  static constexpr bool READS_AHEAD =
      !Shape::ONE_ROW && !PANEL_COLUMNS && SPAN_COLUMNS < COLUMNS && CONSUMER_REGISTERS > 200;
  // One stage is high enough for all of the block's outputs.
  static constexpr bool HAS_ONE_STAGE_DOWN = LARGEST_SHARE <= STAGE_OUTPUTS;
  static_assert(Sizer::fits(TILES, STAGE_COLUMNS));
  static_assert(GROUP_OUTPUTS % STAGE_OUTPUTS == 0 && Matrix::OUTPUTS % UNIT == 0);

  static DEVICE Range share(typename Shape::Slice slice, Matrix matrix) { return slice.share(matrix.outputs(), UNIT); }
  static DEVICE bool is_empty(Range share) {
    bool is_never_empty = Matrix::OUTPUTS / UNIT >= Shape::BLOCKS && (Shape::ONE_ROW || !Matrix::IS_GATHERED);
    return !is_never_empty && share.begin == share.end;
  }
};

// Calls `visit` for each piece of `whole`. LONGEST bounds its length, so that a single piece needs no loop.
template <int PIECE, int LONGEST, class Visit> DEVICE void for_pieces(Range whole, Visit visit) {
  if constexpr (LONGEST <= PIECE) {
    visit(whole);
  } else {
#pragma unroll 1
    for (int begin = whole.begin; begin < whole.end; begin += PIECE)
      visit(Range{begin, min_of(begin + PIECE, whole.end)});
  }
}

// One stage of a group and a span. Stages go along the columns first, and then down the outputs.
template <class Tiler> struct Stage {
  Range group, span;
  int first_output, first_column;

  static DEVICE Stage first(Range group, Range span) { return {group, span, group.begin, span.begin}; }

  DEVICE int height() const { return min_of(Tiler::STAGE_OUTPUTS, group.end - first_output); }
  DEVICE int width() const {
    return Tiler::HAS_WHOLE_ROWS ? Tiler::COLUMNS : min_of(Tiler::STAGE_COLUMNS, span.end - first_column);
  }
  DEVICE bool ends_its_rows() const {
    return Tiler::SPAN_STAGES == 1 || first_column + Tiler::STAGE_COLUMNS >= span.end;
  }
  DEVICE bool is_last() const {
    return ends_its_rows() && (Tiler::HAS_ONE_STAGE_DOWN || first_output + Tiler::STAGE_OUTPUTS >= group.end);
  }
  DEVICE Stage next() const {
    if (ends_its_rows()) return {group, span, first_output + Tiler::STAGE_OUTPUTS, span.begin};
    return {group, span, first_output, first_column + Tiler::STAGE_COLUMNS};
  }
};
