// A forward pass has one of two shapes: a single row (one token), or several rows. Every operation is a template over
// the shape, and each shape has its own buffers, in global and in shared memory.
#pragma once
#include "runtime/candidates.cuh"
#include "runtime/pipeline.cuh"
#include "runtime/plan.cuh"

constexpr int GROUP_HEADS = QUERY_HEADS / KV_HEADS;
constexpr int QUERY_SIZE = QUERY_HEADS * HEAD_SIZE, GATES_START = QUERY_SIZE + 2 * KV_HEADS * HEAD_SIZE;
constexpr int QKV_SIZE = GATES_START + ATTENTION_GATE * QUERY_SIZE, KV_ROW_SIZE = HEAD_SIZE + KV_ROW_PADDING;

// A shared expert is stored after the routed ones, and comes last among each row's experts.
constexpr int STORED_EXPERTS = max_of(EXPERTS + HAS_SHARED_EXPERT, 1), ROW_EXPERTS = CHOSEN_EXPERTS + HAS_SHARED_EXPERT;
constexpr int GATED_SIZE = ROW_EXPERTS * MLP_SIZE;

// In a hybrid model, the last of every ATTENTION_INTERVAL layers is attention, and the others are DeltaNet.
constexpr int DELTA_LAYERS = LAYERS - LAYERS / ATTENTION_INTERVAL,
              DELTA_VALUES_SIZE = DELTA_VALUE_HEADS * DELTA_HEAD_SIZE;
constexpr int DELTA_CHANNELS = 2 * DELTA_KEY_HEADS * DELTA_HEAD_SIZE + DELTA_VALUES_SIZE;
constexpr int DELTA_PROJECTED_SIZE = DELTA_CHANNELS + DELTA_VALUES_SIZE;

// A warp owns every eighth segment of a matrix's columns.
static_assert(SWEEP_COLUMNS == WARPS * SEGMENT_COLUMNS);

// A Laneformer gives each of its lanes a slice of the rank's blocks. Other models have one slice.
using GridSlice = Slice<BLOCKS / SLICES, SLICES>;
constexpr int RANK_BLOCKS = SLICES * GridSlice::BLOCKS, SLICE_IDS = HEAD_ROWS / SLICES;
constexpr int BLOCK_IDS = GridSlice::largest_share(SLICE_IDS, HEAD_ROW_UNIT);

// The part of shared memory that persists from pass to pass.
struct Persistent {
  Ring ring;
  Plan plan;
  u64 warp_best[2][WARPS];
  Argmax row_argmax[ROWS];
  float masses[2][WARPS];
  u64 phase_cycles[PHASE_COUNT];
  u32 sent_cycles[IS_LOOPED_BACK && LANEFORMER_LANES ? LAYERS + 1 : 1][2];
};

// The rest holds the ring buffer, then a shape's scratch. The ring is empty between passes, so the boundary can move.
constexpr int POOL_BYTES = (SHARED_BYTES - sizeof(Persistent)) / 128 * 128;

struct Shared {
  alignas(128) char pool[POOL_BYTES];
  Persistent persistent;
};

// See attention.cuh.
template <int ROWS> struct AttentionScratch {
  alignas(16) Element heads[MAX_GROUP_HEADS + 2 * ROWS][KV_ROW_SIZE];  // queries, the new keys, the new values
  alignas(16) float max_scores[MAX_GROUP_HEADS][WARPS], totals[MAX_GROUP_HEADS][WARPS];
};

// One DeltaNet head's vectors for each row; see deltanet.cuh.
template <int ROWS> struct alignas(16) DeltaScratch {
  float queries[ROWS][DELTA_HEAD_SIZE], keys[ROWS][DELTA_HEAD_SIZE], values[ROWS][DELTA_HEAD_SIZE];
  float outputs[ROWS][DELTA_HEAD_SIZE], rates[ROWS][2], overlaps[ROWS];
};

// The update that each draft token would make to the recurrent states. A block reads only what it wrote itself.
struct DraftLog {
  struct alignas(16) Write {
    float keys[DELTA_HEAD_SIZE], deltas[DELTA_HEAD_SIZE], alpha;
  };
  Write heads[max_of(DELTA_LAYERS, 1)][ROWS][max_of(DELTA_VALUE_HEADS, 1)];
  float inputs[max_of(DELTA_LAYERS, 1)][ROWS][max_of(DELTA_CHANNELS, 1)];
};

template <int ROW_COUNT, class GivenSlice> struct Shape {
  using Slice = GivenSlice;
  static constexpr int ROWS = ROW_COUNT, BLOCKS = Slice::BLOCKS;
  static constexpr bool ONE_ROW = ROWS == 1;
  static_assert(ROWS <= WARPS, "a row is one of a tensor-core tile's eight, and one warp runs its epilogue");

  // Blocks divide the residual stream in multiples of this. A multi-row pass sends its elements in pairs.
  static constexpr int RESIDUAL_UNIT = max_of(ONE_ROW ? 1 : 2, RESIDUAL_ROW_UNIT);
  static constexpr int RESIDUAL_SHARE = Slice::largest_share(HIDDEN_SIZE, RESIDUAL_UNIT);
  // The epilogue takes a group of this many outputs of each row at a time, one in each thread. For a single row,
  // more than 160 would take memory from the ring for little gain, unless the residual stream then fits in registers.
  static constexpr bool HAS_RESIDUAL_REGISTER = ONE_ROW && RESIDUAL_SHARE <= CONSUMER_THREADS;
  static constexpr int GROUP_OUTPUTS =
      (ONE_ROW ? max_of(5, HAS_RESIDUAL_REGISTER* ceil_div(RESIDUAL_SHARE, WARP_SIZE)) : 1) * WARP_SIZE;
  static constexpr int SUMS_PADDING = ONE_ROW ? 0 : 8;  // of each row's partial sums, against bank conflicts
  // A single row's input is held in shared memory, this many columns at a time. Multi-row inputs stay in registers.
  static constexpr int INPUT_COLUMNS = ONE_ROW ? 5 * MAX_WARP_SEGMENTS * SWEEP_COLUMNS : 8;
  static constexpr int HEAD_SPLITS = head_splits(ROWS), SPLITS = max_of(HEAD_SPLITS * KV_HEADS, BLOCKS);
  static constexpr int PASS_EXPERTS = min_of(ROWS * CHOSEN_EXPERTS + HAS_SHARED_EXPERT, STORED_EXPERTS);
  // Logits that would take too much from the ring go to global memory.
  static constexpr bool HOLDS_LOGITS = ROWS * BLOCK_IDS * sizeof(float) <= SHARED_LOGITS_BYTES;

  // In global memory; see exchange.cuh.
  struct Buffers {
    alignas(128) u32 layer_input[ROWS * HIDDEN_SIZE];
    alignas(128) u32 qkv[ROWS * QKV_SIZE];
    alignas(128) u32 split_values[SPLITS * GROUP_HEADS * HEAD_SIZE];
    alignas(128) u32 split_scales[SPLITS * GROUP_HEADS * 2];
    alignas(128) u32 attended[ROWS * QUERY_SIZE / 2];
    alignas(128) u32 projected[max_of(ROWS * DELTA_PROJECTED_SIZE, 1)];
    alignas(128) u32 delta_outputs[max_of(ROWS * DELTA_VALUES_SIZE / 2, 1)];
    alignas(128) u32 mlp_input[ROWS * HIDDEN_SIZE];
    alignas(128) u32 router_scores[ROWS * STORED_EXPERTS];
    alignas(128) u32 gated[ROWS * GATED_SIZE / 2];
  };

  // In shared memory. Arrays of two are double-buffered: slower warps may still be reading the previous step's.
  struct Scratch {
    alignas(16) Element inputs[INPUT_COLUMNS];
    union {
      alignas(16) float partial_sums[2][WARPS][ROWS * (GROUP_OUTPUTS + SUMS_PADDING)];
      alignas(16) float wide_sums[ONE_ROW ? 1 : WARPS * ROWS * (WIDE_GROUP_OUTPUTS + SUMS_PADDING)];  // see tiling.cuh
    };
    alignas(16) float partial_squares[2][ROWS][WARPS];
    union {
      AttentionScratch<ROWS> attention;
      DeltaScratch<DELTA_LAYERS ? ROWS : 1> delta;
      float logits[ROWS][HOLDS_LOGITS ? BLOCK_IDS : 1];
    };
    float residuals[HAS_RESIDUAL_REGISTER ? 1 : ceil_div(RESIDUAL_SHARE, GROUP_OUTPUTS) * ROWS * GROUP_OUTPUTS];
    // The distinct experts of all rows, and each one's slot among a row's own experts: from 1, or 0 if it is not one.
    u32 experts[PASS_EXPERTS], expert_count;
    alignas(8) unsigned char expert_slots[ONE_ROW ? 1 : STORED_EXPERTS][WARPS];
    float expert_weights[ROWS][ROW_EXPERTS];
  };

  static constexpr int RING_BYTES = (POOL_BYTES - sizeof(Scratch)) / 128 * 128;

  static DEVICE Scratch& scratch_in(Shared& shared) { return *(Scratch*)(shared.pool + RING_BYTES); }
};

using SingleRow = Shape<1, GridSlice>;
using MultiRow = Shape<ROWS, GridSlice>;

template <class ForSingle, class ForMulti = ForSingle> struct PerShape {
  ForSingle single;
  ForMulti multi;

  template <class Shape> DEVICE auto& of() {
    if constexpr (Shape::ONE_ROW)
      return single;
    else
      return multi;
  }
};

// The global memory through which a rank's blocks communicate.
struct Exchange {
  PerShape<SingleRow::Buffers, MultiRow::Buffers> slices[SLICES];
  CandidateBuffers<RANK_BLOCKS> candidates;
  alignas(128) u32 masses[2][WARPS * RANK_BLOCKS];
  alignas(128) u32 first_stall;
  alignas(128) u64 paced_memory;  // see pacing.cuh
  alignas(128) DraftLog draft_log;
  alignas(128) float logits[RANK_BLOCKS][ROWS][MultiRow::HOLDS_LOGITS ? 1 : BLOCK_IDS];  // each block's own
};
