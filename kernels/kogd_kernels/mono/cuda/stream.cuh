// The weight stream: a ring of bytes in shared memory that the loader fills and the workers drain, stage by stage.
//
// Within a pass, what the loader fetches depends on no activations but a router's. It runs ahead of the workers,
// across layers, so memory stays busy while blocks wait for each other.
#pragma once
#include "watchdog.cuh"

constexpr int RING_SLOTS = LANES;  // each of the loader's lanes keeps the books of one slot

// The ring's barriers. Its bytes lie apart, since their number depends on the pass's shape.
struct Ring {
  u64 filled[RING_SLOTS], drained[RING_SLOTS];
  u64 planned;  // the workers have chosen a pass's rows
  u64 routed;   // or a layer's experts
  u64 closed;   // they want nothing more

  DEVICE void start(int thread) {
    if (thread < RING_SLOTS) barrier_start(&filled[thread], 1), barrier_start(&drained[thread], WORKER_THREADS);
    if (thread == 0) barrier_start(&planned, WORKER_THREADS), barrier_start(&routed, LANES), barrier_start(&closed, 1);
    fence_copy_engine();
  }
};

// One round of a barrier at which the workers arrive. Each lane may name another, and then all must come.
struct Signal {
  u64* barrier;
  u32 parity;

  DEVICE bool has_come() const { return !warp_any(!barrier_passed(barrier, parity)); }
};

DEVICE u32 slot_of(u32 stage) { return stage % RING_SLOTS; }
DEVICE u32 parity_of(u32 stage) { return stage / RING_SLOTS % 2; }

// A stage never wraps round the ring's end. Both sides place stages by this one rule.
DEVICE u32 place_stage(u32 free_offset, u32 bytes, u32 capacity) {
  return free_offset + bytes > capacity ? 0 : free_offset;
}

struct StreamReader {
  Ring& ring;
  const char* ring_bytes;
  u32 capacity = 0, stage = 0, free_offset = 0;

  DEVICE void restart(u32 bytes) { capacity = bytes, free_offset = 0; }

  DEVICE bool has_arrived() const { return warp_any(barrier_passed(&ring.filled[slot_of(stage)], parity_of(stage))); }

  DEVICE const char* take(Watchdog& watchdog, u32 bytes) {
    u32 offset = place_stage(free_offset, bytes, capacity);
    free_offset = offset + bytes;
    watchdog.wait_until([&] { return barrier_passed_soon(&ring.filled[slot_of(stage)], parity_of(stage)); });
    return ring_bytes + offset;
  }

  // Every thread arrives for itself. It is no slower than one arrival for the warp, and the sanitizer can follow it.
  DEVICE void release() {
    barrier_arrive(&ring.drained[slot_of(stage)]);
    stage++;
  }
};

// Its waits for the workers need no deadline of their own: the workers close the ring when theirs pass.
struct StreamWriter {
  Ring& ring;
  char* ring_bytes;
  int lane;
  bool is_closed = false;
  u32 issued = 0, landed = 0, released = 0;  // counts of stages

  // For a new plan, before which the workers have released every stage. PTX still wants a barrier's round waited for
  // before the next begins, so each lane waits for its slot's last. An unused slot counts as having ended an odd one.
  DEVICE void restart(u32 bytes) {
    u32 newest = issued - 1;
    await_workers({&ring.drained[lane], parity_of(newest - slot_of(newest - lane))});
    capacity = bytes, free_offset = 0, landed = released = issued;
  }

  DEVICE Signal next_plan() { return {&ring.planned, plans++ % 2}; }
  DEVICE Signal next_route() { return {&ring.routed, routes++ % 2}; }

  // Copies pieces into one stage, one after the other. Each lane has one, which lies `lane_offset` beyond `source`.
  DEVICE void copy(const void* source, u32 piece_bytes, int pieces = 1, u64 lane_offset = 0) {
    u32 bytes = pieces * piece_bytes, offset = place_stage(free_offset, bytes, capacity);
    u32 start = position + (offset == free_offset ? 0 : capacity - free_offset);
    while (landed != issued && (issued - landed == RING_SLOTS || is_too_deep(copied + bytes - copied_before(landed))))
      await_landing();
    while (!is_closed && released != issued &&
           (issued - released == RING_SLOTS || start + bytes - start_of(released) > capacity))
      await_release((const char*)source);
    if (is_closed) return;

    u64* filled = &ring.filled[slot_of(issued)];
    if (lane == slot_of(issued)) slot_start = start, slot_copied_before = copied;
    if (lane == 0) barrier_arrive_expecting(filled, bytes);
    sync_warp();
    if (lane < pieces && bytes)
      copy_to_shared(ring_bytes + offset + lane * piece_bytes, (const char*)source + lane_offset, piece_bytes, filled);
    issued++, copied += bytes, position = start + bytes, free_offset = offset + bytes;
  }

  // The next copies go through memory in order up to `end`. While the ring is full, they may be fetched as far as L2.
  DEVICE void allow_prefetch(const void* end) { prefetched = nullptr, prefetch_end = (const char*)end; }

  // Fetches into L2, for as long as the signal has not come.
  DEVICE void prefetch_until(Signal signal, const char* begin, const char* end) {
    for (prefetched = begin, prefetch_end = end; prefetched < end && !signal.has_come();) prefetch_piece();
    allow_prefetch(nullptr);
  }

  // Until the signal comes or the ring is closed. Meanwhile it prefetches, as allowed, from `next_source` on.
  DEVICE void await_workers(Signal signal, const char* next_source = nullptr) {
    prefetched = greater(prefetched, next_source);
    while (!signal.has_come()) {
      if ((is_closed = Signal{&ring.closed, 0}.has_come())) return;
      if (next_source && prefetched < prefetch_end && prefetched - next_source < PREFETCH_BYTES)
        prefetch_piece();
      else
        pause_ns(40);
    }
  }

  // A block must not exit while the copy engine still writes to its shared memory.
  DEVICE void drain() {
    while (landed != issued) await_landing();
  }

  u32 capacity = 0, free_offset = 0, plans = 0, routes = 0;
  u32 position = 0, copied = 0;  // running byte counts, with and without what was skipped at the ring's end
  u32 slot_start = 0, slot_copied_before = 0;
  const char *prefetched = nullptr, *prefetch_end = nullptr;
  u32 prefetch_cycle = 0;

 private:
  DEVICE u32 start_of(u32 stage) const { return from_lane(slot_start, slot_of(stage)); }
  DEVICE u32 copied_before(u32 stage) const { return from_lane(slot_copied_before, slot_of(stage)); }

  // Deep queues in the memory system slow the workers' polls. But workers that have used all that has landed are
  // waiting for memory, not for each other, and then depth is what gives the last few percent of bandwidth.
  DEVICE bool is_too_deep(u32 in_flight_bytes) {
    if (in_flight_bytes <= IN_FLIGHT_BYTES) return false;
    if (in_flight_bytes > STARVED_IN_FLIGHT_BYTES) return true;
    while (released != issued && next_release().has_come()) released++;
    return int(landed - released) > 1;
  }

  DEVICE Signal next_release() const { return {&ring.drained[slot_of(released)], parity_of(released)}; }

  // A copy waits for nobody: it lands, or it faults and so ends the launch.
  DEVICE void await_landing() {
    while (!warp_any(barrier_passed_soon(&ring.filled[slot_of(landed)], parity_of(landed)))) {
    }
    landed++;
  }

  DEVICE void await_release(const char* next_source) {
    await_workers(next_release(), next_source);
    released++;
  }

  // A prefetch reports no completion, so the clock paces it at about this block's share of the bandwidth.
  DEVICE void prefetch_piece() {
    constexpr long PIECE_BYTES = 4096;
    u32 now = from_lane(cycle_count(), 0);
    if (now - prefetch_cycle < PIECE_BYTES / PREFETCH_BYTES_PER_CYCLE) return;
    if (lane == 0) prefetch_to_l2(prefetched, lesser<long>(PIECE_BYTES, prefetch_end - prefetched));
    prefetched += PIECE_BYTES, prefetch_cycle = now;
  }
};
