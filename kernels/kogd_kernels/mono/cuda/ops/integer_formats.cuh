// The integer weight formats, in the cells that formats/integer.py describes. integer_products.cuh multiplies them.
//
// A lane holds eight neighbouring columns of each of a cell's two groups, for row lane / 4. Codes are not converted:
// in the low bits of an fp16, a code already is that many times CODE_UNIT, and tensor cores take subnormals at full
// speed. Scales and offsets are applied to each group's sums. Only a flexible header, whose scale may change in the
// middle of a group, is applied to the weights themselves.
#pragma once
#include "runtime/common.cuh"

constexpr float CODE_UNIT = 1.f / (1 << 24);

// A group's eight weights, as four pairs of fp16.
struct CellFragments {
  uint4 groups[2];
};

template <int BITS, int HEADER, int CELL_BYTES> struct IntegerFormat {
  static constexpr int ROW_UNIT = CELL_OUTPUTS, CENTRE = 1 << (BITS - 1);
  static constexpr bool IS_HALF = true, IS_INTEGER = true;
  static constexpr bool SCALES_SUMS = HEADER != HEADER_FLEXIBLE, HAS_OFFSETS = HEADER != HEADER_SCALE;
  // A second group that stays in the high nibbles is 16 times too large.
  static constexpr int SECOND_FACTOR = BITS == 4 ? 16 : 1;
  static constexpr int CODE_BYTES = CELL_OUTPUTS * CELL_COLUMNS * BITS / 8;
  static_assert(CELL_COLUMNS == SEGMENT_COLUMNS && CELL_COLUMNS == 2 * GROUP_COLUMNS && (BITS != 6 || !SCALES_SUMS));

  static DEVICE constexpr u32 bytes(u32 height, u32 width) {
    return height / CELL_OUTPUTS * (width / CELL_COLUMNS) * CELL_BYTES;
  }
  static DEVICE constexpr int input_word(u32 column) {
    return column / CELL_COLUMNS * 32 + column % 32 / 8 * 8 + column % CELL_COLUMNS / 32 * 4 + column % 8 / 2;
  }
  static DEVICE constexpr int lane_column(int lane, int run) { return lane * 8 + run * GROUP_COLUMNS; }
  static DEVICE void arrange(uint4 (&input)[2], uint4 first, uint4 second) { input[0] = first, input[1] = second; }

  // A row's two groups. Each word of `load_header` has a scale in its low half, and any second number in its high half.
  static DEVICE uint2 load_header(const char* cell, u32 row) {
    if constexpr (HAS_OFFSETS) return ((const uint2*)(cell + CODE_BYTES))[row];
    u32 scales = ((const u32*)(cell + CODE_BYTES))[row];
    return {scales, scales >> 16};
  }

  struct Codes {
    uint2 first_plane, second_plane, header;
  };

  static DEVICE Codes load_codes(const char* cell, u32 lane) {
    Codes codes = {((const uint2*)cell)[lane]};
    if constexpr (BITS > 4)
      codes.second_plane = ((const uint2*)(cell + PLANE_BYTES))[BITS == 8 ? lane : lane / 4 * 2 + lane % 2];
    if constexpr (!SCALES_SUMS) codes.header = load_header(cell, lane / 4);
    return codes;
  }

  // With KEEPS_LOW, int4's second group has the first group's codes added to it, which saves masking them.
  template <bool KEEPS_LOW> static DEVICE CellFragments unpack(const Codes& codes, u32 lane) {
    if constexpr (!SCALES_SUMS) return {{dequantised(codes, 0, lane), dequantised(codes, 1, lane)}};
    uint4 first = spread(codes.first_plane, 0);
    if constexpr (BITS == 8) return {{first, spread(codes.second_plane, 0)}};
    return {{masked(first, 0x000f000f), KEEPS_LOW ? first : masked(first, 0x00f000f0)}};
  }

  static DEVICE float element(const char* matrix, int width, u32 row, u32 column) {
    const char* cell = matrix + u64(row / CELL_OUTPUTS) * bytes(CELL_OUTPUTS, width) + bytes(CELL_OUTPUTS, column);
    auto plane = (const unsigned char*)cell;
    u32 own_row = row % CELL_OUTPUTS, group = column / GROUP_COLUMNS % 2,
        place = own_row * GROUP_COLUMNS + column % GROUP_COLUMNS;
    u32 code = BITS == 8 ? plane[group * PLANE_BYTES + place] : plane[place] >> 4 * group & 15;
    if constexpr (BITS == 6) code |= (plane[PLANE_BYTES + own_row * 16 + column % 16] >> column / 16 % 4 * 2 & 3) << 4;
    uint2 header = load_header(cell, own_row);
    u32 numbers = scale_and_offset(group ? header.y : header.x, column / 16 % 2);
    return to_float<true>(numbers) * (int(code) - CENTRE) + (HAS_OFFSETS ? to_float<true>(numbers >> 16) : 0);
  }

 private:
  // Makes eight bytes the low bytes of eight fp16 numbers.
  static DEVICE uint4 spread(uint2 eight, u32 high_byte) {
    return {permute_bytes(eight.x, high_byte, 0x4140), permute_bytes(eight.x, high_byte, 0x4342),
            permute_bytes(eight.y, high_byte, 0x4140), permute_bytes(eight.y, high_byte, 0x4342)};
  }

  static DEVICE uint4 masked(uint4 four, u32 mask) {
    return {four.x & mask, four.y & mask, four.z & mask, four.w & mask};
  }

  static DEVICE u32 scale_and_offset(u32 header, bool is_second_half) {
    constexpr u32 FLAG = 1 << 16;
    if (HEADER != HEADER_FLEXIBLE) return header;
    return header & FLAG ? header ^ FLAG : permute_bytes(header, 0, is_second_half ? 0x4432 : 0x4410);
  }

  static DEVICE uint4 dequantised(const Codes& codes, int group, u32 lane) {
    u32 half = lane / 2 % 2, numbers = scale_and_offset(group ? codes.header.y : codes.header.x, half);
    auto joined = [&](u32 nibbles, u32 tops) {
      return (nibbles >> 4 * group & 0x0f0f0f0f) | (tops >> 2 * half << 4 * (1 - group) & 0x30303030);
    };
    uint2 first = codes.first_plane, second = codes.second_plane;
    uint2 eight = BITS == 6 ? uint2{joined(first.x, second.x), joined(first.y, second.y)} : group ? second : first;
    // 0x6400 is 1024, whose last bit counts one. Subtracting 1024 and the centre is exact.
    constexpr u32 ONES = 0x3c003c00, MINUS_BIAS = (0xe400u + CENTRE) * 0x10001;
    u32 scales = permute_bytes(numbers, 0, 0x1010), offsets = permute_bytes(numbers, 0, 0x3232);
    auto weights = [&](u32 pair) { return fma_half_pairs(fma_half_pairs(pair, ONES, MINUS_BIAS), scales, offsets); };
    uint4 biased = spread(eight, 0x64);
    return {weights(biased.x), weights(biased.y), weights(biased.z), weights(biased.w)};
  }
};

struct Int4 : IntegerFormat<4, HEADER_AFFINE, INT4_CELL_BYTES> {};
struct Int6 : IntegerFormat<6, HEADER_FLEXIBLE, INT6_CELL_BYTES> {};
struct Int8 : IntegerFormat<8, HEADER_SCALE, INT8_CELL_BYTES> {};
struct Int8Affine : IntegerFormat<8, HEADER_FLEXIBLE, INT8_AFFINE_CELL_BYTES> {};
