// Warp specialisation. Producer and consumer warps run the same model program, and each operation has two overloads:
// the producer's loads its weights, and the consumer's computes with them.
#pragma once
#include "runtime/shape.cuh"

// Each shape has its own tags, since a pass of the other shape does not write its buffers.
struct Tags {
  Tag layer, pass;
  Tag attention, delta;  // in a hybrid model, each kind of layer counts its own rounds
};

// State that lasts for a whole launch. What changes is held by reference, so each pass can copy a role into its shape.
struct Role {
  const Launch& launch;
  GridSlice slice;
  Shared& shared;
  PerShape<Tags>& tags;

  DEVICE Plan& plan() const { return shared.persistent.plan; }
  DEVICE Exchange& exchange() const { return *(Exchange*)launch.exchange; }
};

template <class Shape> struct Producer;
template <class Shape> struct Consumer;

struct AnyProducer : Role {
  template <class Shape> using Shaped = Producer<Shape>;
  RingWriter& pipe;

  // As the consumers do; see below. Only a hybrid model has so many matrices that the producer's registers run out.
  DEVICE void stop_hoisting() {
    if constexpr (DELTA_LAYERS > 0) slice.index = shuffle(opaque(slice.index), 0);
  }
  DEVICE void begin_layer(int) {}
  DEVICE bool has_stopped() const { return pipe.is_closed; }
};

template <class Shape> struct Producer : AnyProducer {
  const typename Shape::Scratch& scratch;

  DEVICE int row_count() const { return Shape::ONE_ROW ? 1 : plan().row_count; }
};

struct Counters {
  Rounds candidates, row_candidates, masses;
  int sums_side = 0, report_count = 0;
  u32 phase_start_cycle = 0;
};

struct AnyConsumer : Role {
  template <class Shape> using Shaped = Consumer<Shape>;
  RingReader& pipe;
  Watchdog& watchdog;
  Counters& counters;
  int thread, warp, lane;

  DEVICE void sync() { sync_threads<CONSUMER_THREADS>(); }

  // The compiler hoists every thread's address arithmetic out of all loops, and the results then spill from registers.
  // This makes the indices opaque, so that addresses are recomputed from here on.
  DEVICE void stop_hoisting() {
    int index = shuffle(opaque(thread), 0);
    warp = u32(index) / WARP_SIZE % WARPS, lane = opaque(lane) & (WARP_SIZE - 1), thread = warp * WARP_SIZE + lane;
    slice.index = shuffle(opaque(slice.index), 0);
  }

  DEVICE void begin_layer(int layer) { watchdog.layer = layer; }
  DEVICE bool has_stopped() const { return false; }  // a consumer always finishes the pass; see watchdog.cuh

  // Records the phase that the block is entering, for stall reports and for the profile.
  DEVICE void enter(int phase) {
    if (PROFILE && thread == 0) {
      u32 now = cycle_count();
      shared.persistent.phase_cycles[watchdog.phase] += now - counters.phase_start_cycle;
      counters.phase_start_cycle = now;
    }
    watchdog.phase = phase;
  }

  // Waits for the pipeline's next stage. The profile counts the wait as `starved_phase`.
  DEVICE const char* acquire(u32 bytes, int starved_phase) { return acquire(bytes, starved_phase, pipe.sees_next()); }

  DEVICE const char* acquire(u32 bytes, int starved_phase, bool is_seen) {
    int phase = watchdog.phase;
    bool is_starved = PROFILE && warp_any(!is_seen);
    if (is_starved) enter(starved_phase);
    const char* stage = pipe.acquire(watchdog, bytes, is_seen);
    if (is_starved) enter(phase);
    return stage;
  }
};

template <class Shape> struct Consumer : AnyConsumer {
  typename Shape::Scratch& scratch;
  float single_residual = 0;

  DEVICE int row_count() const { return Shape::ONE_ROW ? 1 : plan().row_count; }
  DEVICE const Request& request_of(const Row& row) const { return launch.requests[Shape::ONE_ROW ? 0 : row.request]; }

  // The row, and the first output of a group, whose epilogue this warp runs. Warps past the last row run none.
  DEVICE int output_row() const { return u32(warp) / (Shape::GROUP_OUTPUTS / WARP_SIZE); }
  DEVICE int first_output() const { return u32(warp) % (Shape::GROUP_OUTPUTS / WARP_SIZE) * WARP_SIZE; }

  // This block's logits of one row.
  DEVICE float* logits(int row) const {
    if constexpr (Shape::HOLDS_LOGITS) return scratch.logits[row];
    return exchange().logits[slice.index_in_grid()][row];
  }

  // An element of the residual stream. The same thread owns it in every layer.
  DEVICE float& residual(int group) {
    if constexpr (Shape::HAS_RESIDUAL_REGISTER) return single_residual;
    return scratch.residuals[group * Shape::ROWS * Shape::GROUP_OUTPUTS + thread];
  }
};

// The kernel's body: splits a block's warps into the two roles, and runs the program in both.
template <class Program> DEVICE void run_block(const Launches& launches) {
  // A grid holds several ranks only when one GPU simulates several.
  u32 block = block_index();
  const Launch& launch = launches.ranks[GRID_RANKS == 1 ? 0 : block / RANK_BLOCKS];
  Shared& shared = *(Shared*)shared_memory();
  Persistent& persistent = shared.persistent;
  PerShape<Tags> tags;
  Role role{launch, GridSlice::of_block(GRID_RANKS == 1 ? block : block % RANK_BLOCKS), shared, tags};
  // The shuffle tells the compiler that the warp's index is uniform across its lanes.
  int warp = shuffle(thread_index() / WARP_SIZE, 0), lane = thread_index() & (WARP_SIZE - 1),
      thread = warp * WARP_SIZE + lane;
  persistent.ring.start(thread);
  if (thread < PHASE_COUNT) persistent.phase_cycles[thread] = 0;
  sync_block();

  if (warp >= WARPS) {
    lower_registers<PRODUCER_REGISTERS>();
    Ring& ring = persistent.ring;
    u64* paced_memory = &role.exchange().paced_memory;
    if (IS_PACED && warp == WARPS + PRODUCER_WARPS) ring.bookings.pace(paced_memory, ring.full, &ring.closed, lane);
    if (warp >= WARPS + PRODUCER_WARPS) return;
    RingWriter pipe{ring, shared.pool, PRODUCER_WARPS == 1 ? 0 : warp - WARPS, lane, paced_memory};
    AnyProducer producer{role, pipe};
    Program::run(producer);
    pipe.drain();
    return;
  }
  raise_registers<CONSUMER_REGISTERS>();
  RingReader pipe{persistent.ring, shared.pool};
  Watchdog watchdog{launch, &role.exchange().first_stall, role.slice.index_in_grid()};
  Counters counters;
  counters.phase_start_cycle = cycle_count();
  AnyConsumer consumer{role, pipe, watchdog, counters, thread, warp, lane};
  Program::run(consumer);
  if (thread != 0) return;
  mbarrier_arrive(&persistent.ring.closed);
  if constexpr (PROFILE) {
    consumer.enter(PHASE_EMBED);
    for (int phase = 0; phase < PHASE_COUNT; phase++)
      launch.phase_cycles[role.slice.index_in_grid() * PHASE_COUNT + phase] = persistent.phase_cycles[phase];
  }
}
