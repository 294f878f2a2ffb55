// The products of the integer formats; see products.cuh. With so few bytes to load, instructions bound the speed, so
// the weights are the MMA's 16-row operand, which halves the number of MMAs.
#pragma once
#include "ops/products.cuh"

// Past the piece's last tile, that tile is read again.
template <class Format> DEVICE const char* cell_at(SegmentPlace place, int tile) {
  u32 row = tile ? min_of(tile * TILE_OUTPUTS, place.height - TILE_OUTPUTS) : 0;
  return place.piece + Format::bytes(TILE_OUTPUTS, place.column) + Format::bytes(row, place.width);
}

// Adds the products of 32 columns: of the `upper` and the `lower` eight rows of weights, with eight rows of input.
DEVICE void multiply_group(float4& first_sums, float4& second_sums, uint4 upper, uint4 lower, uint4 input) {
  mma<true>(first_sums, {upper.x, lower.x, upper.y, lower.y}, input.x, input.y);
  mma<true>(second_sums, {upper.z, lower.z, upper.w, lower.w}, input.z, input.w);
}

// An operand that is all one fp16 number. The shuffles hide that, or the compiler builds it anew for every MMA.
DEVICE uint4 all_equal(u32 number, int lane) {
  u32 pair = lane < 4 ? number * 0x10001 : 0;
  return {shuffle(pair, 0), shuffle(pair, 1), shuffle(pair, 2), shuffle(pair, 3)};
}

// Adds each row of input's sum over a group, times the number in `factors`.
DEVICE void sum_group(float4& sums, uint4 factors, uint4 input) {
  mma<true>(sums, factors, input.x, input.y);
  mma<true>(sums, factors, input.z, input.w);
}

// A stage's codes in registers. A matmul of only one small stage unpacks them at once, while its input is in flight.
template <class Tiler, bool KEEPS_LOW> struct HeldCell {
  using Format = typename Tiler::Format;
  static constexpr bool IS_UNPACKED =
      Tiler::HAS_WHOLE_ROWS && Tiler::HAS_ONE_STAGE_DOWN && Tiler::TILES * Tiler::WARP_SEGMENTS <= 8;
  typename Format::Codes codes;
  CellFragments unpacked;

  DEVICE void load(const char* cell, u32 lane) {
    codes = Format::load_codes(cell, lane);
    if constexpr (IS_UNPACKED) {
      unpacked = Format::template unpack<KEEPS_LOW>(codes, lane);
      for (uint4& four : unpacked.groups)
        four = {u32(opaque(four.x)), u32(opaque(four.y)), u32(opaque(four.z)), u32(opaque(four.w))};
    }
  }
  DEVICE CellFragments fragments(u32 lane) const {
    return IS_UNPACKED ? unpacked : Format::template unpack<KEEPS_LOW>(codes, lane);
  }
};

// A single row. A cell's first group is the upper half of the weights' operand, and its second group the lower half.
//
// The input's operand has room for eight rows, so each group of four consecutive segments takes a row of its own, and
// is zero in the others. One accumulator then keeps all eight groups' sums apart, and a lane scales only those of
// segment lane % 4: the first group's are in `x`, and the second's in `w`.
template <class Tiler> struct SingleRowIntegerProducts {
  using Format = typename Tiler::Format;
  static constexpr int TILES = Tiler::TILES, SEGMENTS = Tiler::WARP_SEGMENTS, QUADS = ceil_div(SEGMENTS, 4);
  static constexpr int CHAINS = TILES > 2 ? 1 : 2;  // with few tiles, an MMA would wait for the one before

  HeldCell<Tiler, true> cells[SEGMENTS][TILES];
  uint2 headers[QUADS][TILES];
  float4 sums[TILES][CHAINS], input_sums[QUADS];
  float totals[TILES] = {};
  uint4 ones;

  DEVICE SingleRowIntegerProducts(int lane) : ones(all_equal(1, lane)) {}

  template <class Locate> DEVICE void load_weights(int segment, Locate locate, u32 lane) {
    SegmentPlace place = locate(segment);
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) cells[segment][tile].load(cell_at<Format>(place, tile), lane);
    if (!Format::SCALES_SUMS || !ends_quad(segment)) return;
    SegmentPlace own = locate(min_of<int>(segment / 4 * 4 + lane % 4, segment));
#pragma unroll
    for (int tile = 0; tile < TILES; tile++)
      headers[segment / 4][tile] = Format::load_header(cell_at<Format>(own, tile), lane / 4);
  }

  DEVICE void load_input(Operands<SEGMENTS>& operands, int segment, const uint4* held, u32 lane) {
    if (lane / 8 == segment % 4) operands[segment][0] = held[lane / 4 % 2];
  }

  DEVICE void start(const Operands<SEGMENTS>& operands) {
#pragma unroll
    for (int segment = 0; segment < SEGMENTS; segment++)
      if (Tiler::HAS_WHOLE_ROWS) sum_input(operands, segment);
  }

  DEVICE void accumulate(const Operands<SEGMENTS>& operands, int segment, u32 lane) {
    if (!Tiler::HAS_WHOLE_ROWS) sum_input(operands, segment);
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      float4 &first = sums[tile][0], &second = sums[tile][CHAINS - 1];
      if (segment % 4 == 0) first = second = {};
      CellFragments cell = cells[segment][tile].fragments(lane);
      multiply_group(first, second, cell.groups[0], cell.groups[1], operands[segment][0]);
      if (!ends_quad(segment)) continue;
      if (CHAINS == 2) first = {first.x + second.x, first.y + second.y, 0, first.w + second.w};
      add_scaled(totals[tile], first, headers[segment / 4][tile], input_sums[segment / 4]);
    }
  }

  DEVICE void store(float* partial_sums, int first_output, float unit, bool adds, int lane) {
    float own = 0;
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      float total = warp_sum<1, 4>(totals[tile]);
      if (tile == 0 || (lane & 3) == tile) own = total;
      totals[tile] = 0;
    }
    own *= Format::SCALES_SUMS ? unit / CODE_UNIT : unit;
    float& target = partial_sums[first_output + (lane & 3) * TILE_OUTPUTS + u32(lane) / 4];
    if ((lane & 3) < TILES) target = adds ? target + own : own;
  }

 private:
  static DEVICE constexpr bool ends_quad(int segment) { return segment % 4 == 3 || segment == SEGMENTS - 1; }

  // In units of CODE_UNIT, as the codes' sums are.
  DEVICE void sum_input(const Operands<SEGMENTS>& operands, int segment) {
    if (segment % 4 == 0) input_sums[segment / 4] = {};
    if constexpr (Format::SCALES_SUMS) sum_group(input_sums[segment / 4], ones, operands[segment][0]);
  }

  static DEVICE void add_scaled(float& total, float4 sums, uint2 header, float4 input_sums) {
    if constexpr (!Format::SCALES_SUMS) {
      total += sums.x + sums.w;
    } else {
      // `y` is the first group's codes times the second's input, which is just what int4's `w` has too much.
      float second = Format::SECOND_FACTOR == 1 ? sums.w : (sums.w - sums.y) * (1.f / Format::SECOND_FACTOR);
      if constexpr (Format::HAS_OFFSETS) {
        total += to_float<true>(header.x >> 16) * input_sums.x;
        total += to_float<true>(header.y >> 16) * input_sums.y;
      }
      total += to_float<true>(header.x) * (sums.x - Format::CENTRE * input_sums.x);
      total += to_float<true>(header.y) * (second - Format::CENTRE * input_sums.y);
    }
  }
};

// Several rows. Two tiles make up the weights' operand. A lane sums output lane / 4 of both tiles, for input rows
// 2 (lane % 4) and the next.
template <class Shape, class Tiler> struct MultiRowIntegerProducts {
  using Format = typename Tiler::Format;
  static constexpr int TILES = Tiler::TILES, SEGMENTS = Tiler::WARP_SEGMENTS, PAIRS = ceil_div(TILES, 2);
  static constexpr int SECOND_FACTOR = Format::SECOND_FACTOR;

  HeldCell<Tiler, false> cells[SEGMENTS][TILES];
  uint2 headers[SEGMENTS][TILES];
  float4 centring[SEGMENTS][2];  // what each group's sums start from: the products of a code of minus the centre
  float4 totals[PAIRS][2] = {};
  uint4 first_centres, second_centres;

  DEVICE MultiRowIntegerProducts(int lane) {
    first_centres = all_equal(0x8000 | Format::CENTRE, lane);
    second_centres = SECOND_FACTOR == 1 ? first_centres : all_equal(0x8000 | Format::CENTRE * SECOND_FACTOR, lane);
  }

  template <class Locate> DEVICE void load_weights(int segment, Locate locate, u32 lane) {
    SegmentPlace place = locate(segment);
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      const char* cell = cell_at<Format>(place, tile);
      cells[segment][tile].load(cell, lane);
      if constexpr (Format::SCALES_SUMS) headers[segment][tile] = Format::load_header(cell, lane / 4);
    }
  }

  DEVICE void start(const Operands<SEGMENTS>& operands) {
#pragma unroll
    for (int index = 0; index < 2 * SEGMENTS * Format::SCALES_SUMS; index++) {
      int segment = index / 2, group = index % 2;
      centring[segment][group] = {};
      sum_group(centring[segment][group], group ? second_centres : first_centres, operands[segment][group]);
    }
  }

  DEVICE void accumulate(const Operands<SEGMENTS>& operands, int segment, u32 lane) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) {
      int first = 2 * pair, second = min_of(first + 1, TILES - 1);
      CellFragments upper = cells[segment][first].fragments(lane), lower = cells[segment][second].fragments(lane);
#pragma unroll
      for (int group = 0; group < 2; group++) {
        float4 &total = totals[pair][group], sums = Format::SCALES_SUMS ? centring[segment][group] : total;
        multiply_group(sums, sums, upper.groups[group], lower.groups[group], operands[segment][group]);
        if constexpr (Format::SCALES_SUMS) {
          auto header = [&](int tile) { return group ? headers[segment][tile].y : headers[segment][tile].x; };
          add_scaled(total, sums, header(first), header(second), 1);
          if constexpr (Format::HAS_OFFSETS)
            add_scaled(total, centring[segment][group], header(first) >> 16, header(second) >> 16,
                       -1.f / Format::CENTRE);
        } else {
          total = sums;
        }
      }
    }
  }

  // `unit` is that of input row lane / 4.
  DEVICE void store(float* partial_sums, int first_output, float unit, bool adds, int lane) {
#pragma unroll
    for (int parity = 0; parity < 2; parity++) {
      int row = (lane & 3) * 2 + parity;
      float row_unit = float_of(shuffle(bits_of(Format::SCALES_SUMS ? unit / CODE_UNIT : unit), row * 4));
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) {
        auto of = [&](float4 four) { return tile % 2 ? (parity ? four.w : four.z) : (parity ? four.y : four.x); };
        float total = (of(totals[tile / 2][0]) + of(totals[tile / 2][1]) * (1.f / SECOND_FACTOR)) * row_unit;
        if (row >= Shape::ROWS) continue;
        float& target = partial_sums[row * Tiler::SUMS_ROW_SIZE + first_output + tile * TILE_OUTPUTS + u32(lane) / 4];
        target = adds ? target + total : total;
      }
    }
#pragma unroll
    for (auto& pair : totals) pair[0] = pair[1] = {};
  }

 private:
  // The two tiles' fp16 factors are in the low halves of `upper` and `lower`.
  static DEVICE void add_scaled(float4& total, float4 sums, u32 upper, u32 lower, float factor) {
    float first = to_float<true>(upper) * factor, second = to_float<true>(lower) * factor;
    total = {total.x + first * sums.x, total.y + first * sums.y, total.z + second * sums.z, total.w + second * sums.w};
  }
};

template <class Shape, class Tiler> DEVICE auto products_for(int lane) {
  if constexpr (!Tiler::Format::IS_INTEGER)
    return TileProducts<Shape, Tiler>();
  else if constexpr (Shape::ONE_ROW)
    return SingleRowIntegerProducts<Tiler>(lane);
  else
    return MultiRowIntegerProducts<Shape, Tiler>(lane);
}
