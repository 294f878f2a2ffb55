// The load pipeline: a ring buffer in shared memory that the producer fills and the consumers read, in stages.
//
// Within a pass, the producer's loads depend on no activations except an MoE router's. It therefore runs ahead of the
// consumers, across layers, and keeps memory busy while blocks wait for each other.
#pragma once
#include "runtime/copies.cuh"
#include "runtime/pacing.cuh"
#include "runtime/watchdog.cuh"

constexpr int RING_SLOTS = WARP_SIZE;  // each lane of the producer warp tracks one slot

// The ring's mbarriers. Its data lies elsewhere, since its size depends on the pass's shape.
struct Ring {
  u64 full[RING_SLOTS], empty[RING_SLOTS];
  u64 planned;  // the consumers have chosen a pass's rows
  u64 routed;   // the consumers have chosen a layer's experts
  u64 closed;   // the consumers have finished
  Bookings<IS_PACED ? RING_SLOTS : 1> bookings;

  DEVICE void start(int thread) {
    if constexpr (IS_PACED) bookings.start(thread);
    if (thread < RING_SLOTS)
      mbarrier_init(&full[thread], COPY_ARRIVALS + IS_PACED), mbarrier_init(&empty[thread], CONSUMER_THREADS);
    if (thread == 0)
      mbarrier_init(&planned, CONSUMER_THREADS), mbarrier_init(&routed, WARP_SIZE), mbarrier_init(&closed, 1);
    fence_proxy_async();
  }
};

// One phase of an mbarrier at which the consumers arrive. Lanes may name different ones; it is set once all complete.
struct Signal {
  u64* barrier;
  u32 parity;

  DEVICE bool is_set() const { return !warp_any(!mbarrier_test_wait(barrier, parity)); }
};

DEVICE u32 slot_of(u32 stage) { return stage % RING_SLOTS; }
DEVICE u32 parity_of(u32 stage) { return stage / RING_SLOTS % 2; }

// A stage never wraps around the ring's end. The producer and the consumers both place stages by this rule.
DEVICE u32 stage_offset(u32 free_offset, u32 bytes, u32 capacity) {
  return free_offset + bytes > capacity ? 0 : free_offset;
}

struct RingReader {
  Ring& ring;
  const char* ring_bytes;
  u32 capacity = 0, stage = 0, free_offset = 0;

  DEVICE void restart(u32 bytes) { capacity = bytes, free_offset = 0; }

  // Whether this lane sees the next stage. The answer is slow to come, so a matmul asks before its current products.
  DEVICE bool sees_next() const { return mbarrier_test_wait(&ring.full[slot_of(stage)], parity_of(stage)); }

  DEVICE const char* acquire(Watchdog& watchdog, u32 bytes, bool is_seen) {
    u32 offset = stage_offset(free_offset, bytes, capacity);
    free_offset = offset + bytes;
    watchdog.wait_until([&] { return is_seen; },
                        [&] { is_seen = mbarrier_try_wait(&ring.full[slot_of(stage)], parity_of(stage)); });
    return ring_bytes + offset;
  }

  // Every thread arrives, which is no slower than one arrival for each warp, and compute-sanitizer can follow it.
  DEVICE void release() {
    mbarrier_arrive(&ring.empty[slot_of(stage)]);
    stage++;
  }
};

// The producer's waits need no deadline of their own: consumers that time out close the ring.
struct RingWriter {
  Ring& ring;
  char* ring_bytes;
  int warp, lane;  // the warp is counted among the producers
  u64* paced_memory;
  bool is_closed = false;
  u32 issued = 0, completed = 0, released = 0;  // counts of stages

  // Starts a pass; the consumers have released every stage by now. PTX still requires a wait on each mbarrier phase
  // before the next begins, so each lane waits on its slot's last. An unused slot counts as having ended an odd phase.
  DEVICE void restart(u32 bytes) {
    u32 newest = issued - 1;
    await_consumers({&ring.empty[lane], parity_of(newest - slot_of(newest - lane))});
    capacity = bytes, free_offset = 0, completed = released = issued;
  }

  DEVICE Signal next_plan() { return {&ring.planned, plans++ % 2}; }
  DEVICE Signal next_route() { return {&ring.routed, routes++ % 2}; }

  // Loads `pieces` pieces back to back into one stage. Piece i is at `source` plus lane i's `lane_offset`.
  DEVICE void copy(const void* source, u32 piece_bytes, int pieces = 1, u64 lane_offset = 0) {
    u32 bytes = pieces * piece_bytes, offset = stage_offset(free_offset, bytes, capacity);
    u32 start = position + (offset == free_offset ? 0 : capacity - free_offset);
    while (!is_closed && completed != issued &&
           (issued - completed == RING_SLOTS || is_too_deep(copied + bytes - copied_before(completed))))
      await_copy();
    while (!is_closed && released != issued &&
           (issued - released == RING_SLOTS || start + bytes - start_of(released) > capacity))
      await_release((const char*)source);
    if (is_closed) return;

    const char* own_piece = (const char*)source + lane_offset;
    if (lane == slot_of(issued)) slot_start = start, slot_copied_before = copied;
    if (IS_PACED && warp == 0) book_stage(own_piece, piece_bytes, pieces);
    start_copies(ring_bytes + offset, own_piece, piece_bytes, pieces, &ring.full[slot_of(issued)], warp, lane);
    issued++, copied += bytes, position = start + bytes, free_offset = offset + bytes;
  }

  // Declares that the next copies read memory in order up to `end`, so they may be prefetched while the ring is full.
  DEVICE void allow_prefetch(const void* end) {
    prefetched = nullptr, prefetch_end = warp ? nullptr : (const char*)end;
  }

  // Prefetches into L2 until the signal is set.
  DEVICE void prefetch_until(Signal signal, const char* begin, const char* end) {
    for (prefetched = begin, prefetch_end = end; !warp && prefetched < end && !signal.is_set();) prefetch_piece();
    allow_prefetch(nullptr);
  }

  // Waits until the signal is set or the ring is closed. Meanwhile it prefetches from `next_source` on, if allowed.
  DEVICE void await_consumers(Signal signal, const char* next_source = nullptr) {
    prefetched = max_of(prefetched, next_source);
    while (!signal.is_set()) {
      if ((is_closed = Signal{&ring.closed, 0}.is_set())) return;
      if (next_source && prefetched < prefetch_end && prefetched - next_source < PREFETCH_BYTES)
        prefetch_piece();
      else
        sleep_ns(40);
    }
  }

  // For traffic that nothing waits for, but which takes a simulated card's bandwidth.
  DEVICE void book(u32 bytes) {
    if (IS_PACED && warp == 0 && lane == 0) book_memory(paced_memory, bytes);
  }

  // A block must not exit while a copy is still writing to its shared memory.
  DEVICE void drain() {
    if constexpr (HAS_TMA)
      while (completed != issued) await_copy();
    else
      cp_async_wait_all();
    if constexpr (IS_PACED) ring.bookings.is_over = true;
  }

  u32 capacity = 0, free_offset = 0, plans = 0, routes = 0;
  u32 position = 0, copied = 0;  // running byte counts, with and without what was skipped at the ring's end
  u32 slot_start = 0, slot_copied_before = 0;
  const char *prefetched = nullptr, *prefetch_end = nullptr;
  u32 prefetch_cycle = 0;
  PrefetchedRuns prefetched_runs;  // only if IS_PACED

 private:
  DEVICE u32 start_of(u32 stage) const { return shuffle(slot_start, slot_of(stage)); }
  DEVICE u32 copied_before(u32 stage) const { return shuffle(slot_copied_before, slot_of(stage)); }

  // Many bytes in flight slow the consumers' polls. But consumers that have used every completed stage are waiting for
  // memory, not for other blocks, and then more bytes in flight give the last few percent of bandwidth.
  DEVICE bool is_too_deep(u32 in_flight_bytes) {
    if (in_flight_bytes <= IN_FLIGHT_BYTES) return false;
    if (in_flight_bytes > STARVED_IN_FLIGHT_BYTES) return true;
    while (released != issued && next_release().is_set()) released++;
    return int(completed - released) > 1;
  }

  DEVICE Signal next_release() const { return {&ring.empty[slot_of(released)], parity_of(released)}; }

  // This needs no deadline: a copy either completes, or faults and so ends the launch. But once the ring is closed,
  // another producer warp may never start its part.
  DEVICE void await_copy() {
    while (!warp_any(mbarrier_try_wait(&ring.full[slot_of(completed)], parity_of(completed))))
      if (PRODUCER_WARPS > 1 && (is_closed = Signal{&ring.closed, 0}.is_set())) return;
    completed++;
  }

  DEVICE void await_release(const char* next_source) {
    await_consumers(next_release(), next_source);
    released++;
  }

  // A prefetch reports no completion, so the clock paces it at about this block's share of the bandwidth.
  DEVICE void prefetch_piece() {
    u32 now = shuffle(cycle_count(), 0);
    if (now - prefetch_cycle < PREFETCH_PIECE_BYTES / PREFETCH_BYTES_PER_CYCLE) return sleep_ns(40);
    u32 bytes = min_of<long>(PREFETCH_PIECE_BYTES, prefetch_end - prefetched);
    start_prefetch(prefetched, bytes, lane);
    if constexpr (IS_PACED) prefetched_runs.add(prefetched, bytes, copied, lane);
    book(bytes);
    prefetched += PREFETCH_PIECE_BYTES, prefetch_cycle = now;
  }

  DEVICE void book_stage(const char* own_piece, u32 piece_bytes, int pieces) {
    int bytes = 0;
    for (int piece = 0; piece < pieces; piece++)
      bytes += piece_bytes - prefetched_runs.bytes_within(shuffle(own_piece, piece), piece_bytes, copied);
    if (lane == 0) ring.bookings.bytes[slot_of(issued)] = bytes;
    if (!piece_bytes) prefetched_runs = {};  // An empty stage ends the pass, and the next reads everything again.
  }
};
