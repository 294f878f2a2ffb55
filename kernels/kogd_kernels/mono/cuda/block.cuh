// The life of one block: it splits into its two roles, and both run the same program.
#pragma once
#include "roles.cuh"

template <class Program> DEVICE void run_block(const Launches& launches) {
  // A grid holds several ranks only where one GPU stands in for several.
  u32 block = block_index();
  const Launch& launch = launches.ranks[GRID_RANKS == 1 ? 0 : block / RANK_BLOCKS];
  Shared& shared = *(Shared*)shared_memory();
  Lasting& lasting = shared.lasting;
  PerShape<Tags> tags;
  Role role{launch, GridSlice::of_block(GRID_RANKS == 1 ? block : block % RANK_BLOCKS), shared, tags};
  // Taken from one lane, the warp's number is known to the compiler as the same in all of them.
  int warp = from_lane(thread_index() / LANES, 0), lane = thread_index() & (LANES - 1), thread = warp * LANES + lane;
  lasting.ring.start(thread);
  if (thread < PHASE_COUNT) lasting.phase_cycles[thread] = 0;
  sync_block();

  if (warp >= WARPS) {
    lower_registers<LOADER_REGISTERS>();
    if (warp > WARPS) return;
    StreamWriter stream{lasting.ring, shared.pool, lane};
    AnyLoader loader{role, stream};
    Program::run(loader);
    stream.drain();
    return;
  }
  raise_registers<WORKER_REGISTERS>();
  StreamReader stream{lasting.ring, shared.pool};
  Watchdog watchdog{launch, &role.exchange().first_stall, role.slice.index_in_grid()};
  Counters counters;
  counters.phase_start_cycle = cycle_count();
  AnyWorker worker{role, stream, watchdog, counters, thread, warp, lane};
  Program::run(worker);
  if (thread != 0) return;
  barrier_arrive(&lasting.ring.closed);
  if constexpr (PROFILE) {
    worker.enter(PHASE_EMBED);
    for (int phase = 0; phase < PHASE_COUNT; phase++)
      launch.phase_cycles[role.slice.index_in_grid() * PHASE_COUNT + phase] = lasting.phase_cycles[phase];
  }
}
