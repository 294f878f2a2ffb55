// The two roles that run a family's program, and the memory that they work in.
// Each operation comes in two overloads: the loader's streams its weights, the worker's computes with them.
#pragma once
#include "exchange.cuh"
#include "stream.cuh"

constexpr int GROUP_HEADS = QUERY_HEADS / KV_HEADS;
constexpr int QUERY_SIZE = QUERY_HEADS * HEAD_SIZE, QKV_SIZE = QUERY_SIZE + 2 * KV_HEADS * HEAD_SIZE;
constexpr int KV_ROW_SIZE = HEAD_SIZE + KV_ROW_PADDING;

// A warp owns every eighth segment of a matrix's columns.
static_assert(SWEEP_COLUMNS == WARPS * SEGMENT_COLUMNS);

// What a number of rows on a slice of the grid implies.
template <int ROW_COUNT, class GivenSlice> struct Shape {
  using Slice = GivenSlice;
  static constexpr int ROWS = ROW_COUNT, BLOCKS = Slice::BLOCKS, SLICES = Slice::SLICES;
  static constexpr int GRID_BLOCKS = SLICES * BLOCKS, SLICE_IDS = VOCABULARY_SIZE / SLICES;
  static_assert(ROWS <= 8, "rows are half of a tensor-core tile");

  // A block finishes this many outputs of each row at a time, one in each thread, and all of its share of the
  // residual stream at once. More than 160 would take memory from the ring for little gain.
  static constexpr int RESIDUAL_SHARE = Slice::largest_share(HIDDEN_SIZE, LayerFormat::ROW_UNIT);
  static constexpr int GROUP_OUTPUTS = lesser(greater(5, divide_up(RESIDUAL_SHARE, LANES)), WARPS / ROWS) * LANES;
  // Inputs are held this many columns at a time: all rows of a wide vector would crowd out the ring.
  static constexpr int INPUT_COLUMNS = greater(1, 5 / ROWS) * MAX_WARP_SEGMENTS * SWEEP_COLUMNS;
  // How many blocks share the pages of one KV head of one row.
  static constexpr int SPLITS = BLOCKS / (ROWS * KV_HEADS);
  static_assert(SPLITS >= 1 && RESIDUAL_SHARE <= GROUP_OUTPUTS, "the slice is too small");

  // In global memory; see exchange.cuh.
  struct SliceExchange {
    alignas(128) u32 layer_input[ROWS * HIDDEN_SIZE];
    alignas(128) u32 qkv[ROWS * QKV_SIZE];
    alignas(128) u32 split_values[ROWS * QUERY_HEADS * SPLITS * HEAD_SIZE];
    alignas(128) u32 split_scales[ROWS * QUERY_HEADS * SPLITS * 2];
    alignas(128) u32 attended[ROWS * QUERY_SIZE / 2];
    alignas(128) u32 mlp_input[ROWS * HIDDEN_SIZE];
    alignas(128) u32 router_scores[ROWS * greater(EXPERTS, 1)];
    alignas(128) u32 gated[ROWS * CHOSEN_EXPERTS * MLP_SIZE / 2];
  };

  struct Exchange {
    SliceExchange slices[SLICES];
    alignas(128) u64 best_tokens[2][GRID_BLOCKS];
    alignas(128) u64 best_logits[2][GRID_BLOCKS];
    alignas(128) u32 weights_above[2][WARPS * GRID_BLOCKS];
    alignas(128) u32 first_stall;
  };

  // In shared memory. What comes in twos is written for one step while slower warps still read it for the last.
  struct Scratch {
    alignas(16) Element inputs[ROWS][INPUT_COLUMNS + 8];  // padded so that two rows fall in different banks
    alignas(16) float partial_sums[2][WARPS][ROWS * GROUP_OUTPUTS];
    alignas(16) float partial_squares[2][ROWS][WARPS];
    alignas(16) Element heads[MAX_GROUP_HEADS + 2][KV_ROW_SIZE];  // queries, then the new key and value
    float4 scores[2][PAGE_TOKENS / 16][LANES];
    float logits[ROWS][Slice::largest_share(SLICE_IDS)];
    u32 experts[CHOSEN_EXPERTS];
    float expert_shares[CHOSEN_EXPERTS];
    u64 warp_best[2][WARPS];
    float weights_above[2][WARPS];
    u64 phase_cycles[PHASE_COUNT];
  };

  using Ring = ::Ring<(SHARED_BYTES - sizeof(Scratch) - 1024) / 128 * 128>;

  struct Shared {
    Ring ring;
    Scratch scratch;
  };
  static_assert(sizeof(Shared) <= SHARED_BYTES && Ring::BYTES >= 3 * STAGE_BYTES);
};

template <class Shape> struct Loader {
  const Launch& launch;
  typename Shape::Slice slice;
  StreamWriter<typename Shape::Ring> stream;
  const typename Shape::Scratch& scratch;
  int pass = 0;
  u32 stages_before_cache_is_written = 0;

  DEVICE void begin_layer(int) {}
};

template <class Shape> struct Worker {
  const Launch& launch;
  typename Shape::Slice slice;
  StreamReader<typename Shape::Ring> stream;
  typename Shape::Scratch& scratch;
  typename Shape::Exchange& exchange;
  Watchdog watchdog;
  int thread, warp, lane;

  int pass = 0;
  int tokens[Shape::ROWS], healing_states[Shape::ROWS];
  float residual = 0;  // the element of the residual stream that this thread finishes, in every layer
  int sums_side = 0;
  Rounds best_rounds, weight_rounds;
  u32 phase_start_cycle = 0;

  DEVICE void sync() { sync_threads<WORKER_THREADS>(); }
  // Which row, and from which of a group's outputs on, this warp finishes. Warps past the last row finish none.
  DEVICE int output_row() const { return u32(warp) / (Shape::GROUP_OUTPUTS / LANES); }
  DEVICE int first_output() const { return u32(warp) % (Shape::GROUP_OUTPUTS / LANES) * LANES; }
  DEVICE void begin_layer(int layer) { watchdog.layer = layer; }

  // Names what the block does from here on, for stall reports and for the profile.
  DEVICE void enter(int phase) {
    if (PROFILE && thread == 0) {
      u32 now = cycle_count();
      scratch.phase_cycles[watchdog.phase] += now - phase_start_cycle;
      phase_start_cycle = now;
    }
    watchdog.phase = phase;
  }

  // The next stage of the stream. Time spent waiting for it counts as `starved_phase`.
  DEVICE const char* take(u32 bytes, int starved_phase) {
    int phase = watchdog.phase;
    bool is_starved = PROFILE && !stream.has_arrived();
    if (is_starved) enter(starved_phase);
    const char* stage = stream.take(watchdog, bytes);
    if (is_starved) enter(phase);
    return stage;
  }
};
