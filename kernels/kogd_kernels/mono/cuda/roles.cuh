// The two roles that run a family's program. Each operation comes in two overloads: the loader's streams its weights,
// the worker's computes with them.
#pragma once
#include "shape.cuh"

// Each shape's buffers count their own rounds, since a pass of the other shape does not write them.
struct Tags {
  Tag layer, pass;
  Tag attention, delta;  // where layers are of two kinds, each kind's own
};

// What lasts for a whole launch. The roles only refer to what changes, so that a pass can give them its shape.
struct Role {
  const Launch& launch;
  GridSlice slice;
  Shared& shared;
  PerShape<Tags>& tags;

  DEVICE Plan& plan() const { return shared.lasting.plan; }
  DEVICE Exchange& exchange() const { return *(Exchange*)launch.exchange; }
};

template <class Shape> struct Loader;
template <class Shape> struct Worker;

struct AnyLoader : Role {
  template <class Shape> using Shaped = Loader<Shape>;
  StreamWriter& stream;

  DEVICE void forget_addresses() {}
  DEVICE void begin_layer(int) {}
  DEVICE bool has_stopped() const { return stream.is_closed; }
};

template <class Shape> struct Loader : AnyLoader {
  const typename Shape::Scratch& scratch;

  DEVICE int row_count() const { return Shape::IS_LONE ? 1 : plan().row_count; }
};

struct Counters {
  Rounds ballots, row_ballots, weights;
  int sums_side = 0, report_count = 0;
  u32 phase_start_cycle = 0;
};

struct AnyWorker : Role {
  template <class Shape> using Shaped = Worker<Shape>;
  StreamReader& stream;
  Watchdog& watchdog;
  Counters& counters;
  int thread, warp, lane;

  DEVICE void sync() { sync_threads<WORKER_THREADS>(); }

  // The compiler works out every thread's addresses ahead of all loops, and they do not all fit in registers. From
  // here on it has to work them out afresh.
  DEVICE void forget_addresses() {
    int index = from_lane(disguised(thread), 0);
    warp = u32(index) / LANES, lane = disguised(lane) & (LANES - 1), thread = warp * LANES + lane;
    slice.index = from_lane(disguised(slice.index), 0);
  }

  DEVICE void begin_layer(int layer) { watchdog.layer = layer; }
  DEVICE bool has_stopped() const { return false; }  // a worker runs on to the end of the pass; see watchdog.cuh

  // Names what the block does from here on, for stall reports and for the profile.
  DEVICE void enter(int phase) {
    if (PROFILE && thread == 0) {
      u32 now = cycle_count();
      shared.lasting.phase_cycles[watchdog.phase] += now - counters.phase_start_cycle;
      counters.phase_start_cycle = now;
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

template <class Shape> struct Worker : AnyWorker {
  typename Shape::Scratch& scratch;
  float lone_residual = 0;

  DEVICE int row_count() const { return Shape::IS_LONE ? 1 : plan().row_count; }
  DEVICE const Request& request_of(const Row& row) const { return launch.requests[Shape::IS_LONE ? 0 : row.request]; }

  // Which row, and from which of a group's outputs on, this warp finishes. Warps past the last row finish none.
  DEVICE int output_row() const { return u32(warp) / (Shape::GROUP_OUTPUTS / LANES); }
  DEVICE int first_output() const { return u32(warp) % (Shape::GROUP_OUTPUTS / LANES) * LANES; }

  // An element of the residual stream. The same thread finishes it in every layer.
  DEVICE float& residual(int group) {
    return Shape::IS_LONE ? lone_residual : scratch.residuals[group * Shape::ROWS * LANES + thread];
  }
};
