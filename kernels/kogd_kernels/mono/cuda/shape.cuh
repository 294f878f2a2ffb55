// A pass has one of two shapes: a lone row, or many. Every operation is a template over the shape, and each shape has
// its own buffers, in global and in shared memory.
#pragma once
#include "ballots.cuh"
#include "plan.cuh"
#include "stream.cuh"

constexpr int GROUP_HEADS = QUERY_HEADS / KV_HEADS;
constexpr int QUERY_SIZE = QUERY_HEADS * HEAD_SIZE, GATES_START = QUERY_SIZE + 2 * KV_HEADS * HEAD_SIZE;
constexpr int QKV_SIZE = GATES_START + ATTENTION_GATE * QUERY_SIZE, KV_ROW_SIZE = HEAD_SIZE + KV_ROW_PADDING;

// A shared expert is stored last, and is each row's last.
constexpr int STORED_EXPERTS = greater(EXPERTS + HAS_SHARED_EXPERT, 1),
              ROW_EXPERTS = CHOSEN_EXPERTS + HAS_SHARED_EXPERT;
constexpr int GATED_SIZE = ROW_EXPERTS * MLP_SIZE;

// With DeltaNet, only the last of every ATTENTION_INTERVAL layers attends.
constexpr int DELTA_LAYERS = LAYERS - LAYERS / ATTENTION_INTERVAL,
              DELTA_VALUES_SIZE = DELTA_VALUE_HEADS * DELTA_HEAD_SIZE;
constexpr int DELTA_CHANNELS = 2 * DELTA_KEY_HEADS * DELTA_HEAD_SIZE + DELTA_VALUES_SIZE;
constexpr int DELTA_PROJECTED_SIZE = DELTA_CHANNELS + DELTA_VALUES_SIZE;

// A warp owns every eighth segment of a matrix's columns.
static_assert(SWEEP_COLUMNS == WARPS * SEGMENT_COLUMNS);

// Each of a rank's lanes is a slice of its blocks.
using GridSlice = Slice<BLOCKS / SLICES, SLICES>;
constexpr int RANK_BLOCKS = SLICES * GridSlice::BLOCKS, SLICE_IDS = HEAD_ROWS / SLICES;

// The part of shared memory that lasts from pass to pass.
struct Lasting {
  Ring ring;
  Plan plan;
  u64 warp_best[2][WARPS];
  Winner row_winners[ROWS];
  float weights_above[2][WARPS];
  u64 phase_cycles[PHASE_COUNT];
  u32 sent_cycles[IS_LOOPED_BACK && MODEL_LANES ? LAYERS + 1 : 1][2];
};

// The rest is the ring's bytes and then a shape's scratch. The ring is empty between passes, so the border can move.
constexpr int POOL_BYTES = (SHARED_BYTES - sizeof(Lasting)) / 128 * 128;

struct Shared {
  alignas(128) char pool[POOL_BYTES];
  Lasting lasting;
};

// One head's share of each row; see delta.cuh.
template <int ROWS> struct alignas(16) DeltaScratch {
  float queries[ROWS][DELTA_HEAD_SIZE], keys[ROWS][DELTA_HEAD_SIZE], values[ROWS][DELTA_HEAD_SIZE];
  float outputs[ROWS][DELTA_HEAD_SIZE], rates[ROWS][2], overlaps[ROWS];
};

// What each draft would add to the states. A block reads only what it wrote itself.
struct DraftLog {
  struct alignas(16) Write {
    float keys[DELTA_HEAD_SIZE], written[DELTA_HEAD_SIZE], fade;
  };
  Write heads[greater(DELTA_LAYERS, 1)][ROWS][greater(DELTA_VALUE_HEADS, 1)];
  float inputs[greater(DELTA_LAYERS, 1)][ROWS][greater(DELTA_CHANNELS, 1)];
};

template <int ROW_COUNT, class GivenSlice> struct Shape {
  using Slice = GivenSlice;
  static constexpr int ROWS = ROW_COUNT, BLOCKS = Slice::BLOCKS;
  static constexpr bool IS_LONE = ROWS == 1;
  static_assert(ROWS <= WARPS, "a row is one of a tensor-core tile's eight, and one warp finishes it");

  // Many rows send the residual stream in pairs.
  static constexpr int RESIDUAL_UNIT = greater(IS_LONE ? 1 : 2, LayerFormat::ROW_UNIT);
  static constexpr int RESIDUAL_SHARE = Slice::largest_share(HIDDEN_SIZE, RESIDUAL_UNIT);
  // A block finishes this many outputs of each row at a time, one in each thread. A lone row's share of the residual
  // stream is one group, and more than 160 would take memory from the ring for little gain.
  static constexpr int GROUP_OUTPUTS = IS_LONE ? greater(5, divide_up(RESIDUAL_SHARE, LANES)) * LANES : LANES;
  static constexpr int SUMS_ROW_SIZE = GROUP_OUTPUTS + (IS_LONE ? 0 : 8);  // padded so that rows fall in other banks
  // A lone row's input is held in shared memory, this many columns at a time. Many rows' inputs stay in registers.
  static constexpr int INPUT_COLUMNS = IS_LONE ? 5 * MAX_WARP_SEGMENTS * SWEEP_COLUMNS : 8;
  static constexpr int HEAD_BLOCKS = BLOCKS / KV_HEADS;  // they share one KV head's rows and pages
  static constexpr int MOST_EXPERTS = lesser(ROWS * CHOSEN_EXPERTS + HAS_SHARED_EXPERT, STORED_EXPERTS);
  static_assert(HEAD_BLOCKS >= ROWS && GROUP_OUTPUTS <= WORKER_THREADS, "the slice is too small");

  // In global memory; see exchange.cuh.
  struct Buffers {
    alignas(128) u32 layer_input[ROWS * HIDDEN_SIZE];
    alignas(128) u32 qkv[ROWS * QKV_SIZE];
    alignas(128) u32 split_values[BLOCKS * GROUP_HEADS * HEAD_SIZE];
    alignas(128) u32 split_scales[BLOCKS * GROUP_HEADS * 2];
    alignas(128) u32 attended[ROWS * QUERY_SIZE / 2];
    alignas(128) u32 projected[greater(ROWS * DELTA_PROJECTED_SIZE, 1)];
    alignas(128) u32 recalled[greater(ROWS * DELTA_VALUES_SIZE / 2, 1)];
    alignas(128) u32 mlp_input[ROWS * HIDDEN_SIZE];
    alignas(128) u32 router_scores[ROWS * STORED_EXPERTS];
    alignas(128) u32 gated[ROWS * GATED_SIZE / 2];
  };

  // In shared memory. What comes in twos is written for one step while slower warps still read it for the last.
  struct Scratch {
    alignas(16) Element inputs[INPUT_COLUMNS];
    alignas(16) float partial_sums[2][WARPS][ROWS * SUMS_ROW_SIZE];
    alignas(16) float partial_squares[2][ROWS][WARPS];
    alignas(16) Element heads[MAX_GROUP_HEADS + 2 * ROWS][KV_ROW_SIZE];  // queries, the new keys, the new values
    float4 scores[2][PAGE_TOKENS / 16][LANES];
    union {
      float logits[ROWS][Slice::largest_share(SLICE_IDS)];
      DeltaScratch<DELTA_LAYERS ? ROWS : 1> delta;
    };
    float residuals[IS_LONE ? 1 : divide_up(RESIDUAL_SHARE, GROUP_OUTPUTS) * ROWS * GROUP_OUTPUTS];
    // The experts of all rows, each once, and where each stands among a row's own: from 1, or 0 if it is not one.
    u32 experts[MOST_EXPERTS], expert_count;
    alignas(8) unsigned char expert_places[IS_LONE ? 1 : STORED_EXPERTS][WARPS];
    float expert_shares[ROWS][ROW_EXPERTS];
  };

  static constexpr int RING_BYTES = (POOL_BYTES - sizeof(Scratch)) / 128 * 128;
  static_assert(RING_BYTES >= 3 * STAGE_BYTES);

  static DEVICE Scratch& scratch_in(Shared& shared) { return *(Scratch*)(shared.pool + RING_BYTES); }
};

using Lone = Shape<1, GridSlice>;
using Many = Shape<ROWS, GridSlice>;

template <class ForLone, class ForMany = ForLone> struct PerShape {
  ForLone lone;
  ForMany many;

  template <class Shape> DEVICE auto& of() {
    if constexpr (Shape::IS_LONE)
      return lone;
    else
      return many;
  }
};

// What a rank's blocks hand to each other.
struct Exchange {
  PerShape<Lone::Buffers, Many::Buffers> slices[SLICES];
  BallotBoxes<RANK_BLOCKS> ballots;
  alignas(128) u32 weights_above[2][WARPS * RANK_BLOCKS];
  alignas(128) u32 first_stall;
  alignas(128) DraftLog draft_log;
};
