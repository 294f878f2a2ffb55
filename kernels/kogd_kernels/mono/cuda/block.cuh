// The life of one block: it splits into its two roles, and both run the same program.
#pragma once
#include "roles.cuh"

template <class Shape, class Program>
DEVICE void run_block(const Launch& launch, typename Shape::Slice slice, Program program) {
  auto& shared = *(typename Shape::Shared*)shared_memory();
  auto& exchange = *(typename Shape::Exchange*)launch.exchange;
  // Taken from one lane, the warp's number is known to the compiler as the same in all of them.
  int warp = from_lane(thread_index() / LANES, 0), lane = thread_index() & (LANES - 1), thread = warp * LANES + lane;
  shared.ring.start(thread);
  if (thread < PHASE_COUNT) shared.scratch.phase_cycles[thread] = 0;
  sync_block();

  if (warp >= WARPS) {
    lower_registers<LOADER_REGISTERS>();
    if (warp > WARPS) return;
    Loader<Shape> loader{launch, slice, {shared.ring, lane}, shared.scratch};
    program(loader);
    loader.stream.drain();
    return;
  }
  raise_registers<WORKER_REGISTERS>();
  Watchdog watchdog{launch, &exchange.first_stall, slice.index_in_grid()};
  Worker<Shape> worker{launch, slice, {shared.ring}, shared.scratch, exchange, watchdog, thread, warp, lane};
#pragma unroll
  for (int row = 0; row < Shape::ROWS; row++)
    worker.tokens[row] = launch.rows[row].token, worker.healing_states[row] = launch.rows[row].healing_state;
  worker.phase_start_cycle = cycle_count();
  program(worker);
  if (thread != 0) return;
  barrier_arrive(&shared.ring.closed);
  if constexpr (PROFILE) {
    worker.enter(PHASE_EMBED);
    for (int phase = 0; phase < PHASE_COUNT; phase++)
      launch.phase_cycles[slice.index_in_grid() * PHASE_COUNT + phase] = shared.scratch.phase_cycles[phase];
  }
}
