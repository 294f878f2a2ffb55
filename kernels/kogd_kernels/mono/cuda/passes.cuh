// The two ends of a pass: planning its rows, and turning their logits into tokens.
#pragma once
#include "attention.cuh"
#include "drafting.cuh"
#include "sampling.cuh"

DEVICE void begin_launch(AnyWorker& worker) {
  int index = worker.thread;
  if (index >= worker.launch.request_count) return;
  const Request& request = worker.launch.requests[index];
  worker.plan().newest[index] = {request.pages, index, request.position, request.token, request.healing_state, 0};
  worker.plan().drafters[index] = {request.draft_state, 0};
}

DEVICE void begin_launch(AnyLoader&) {}

// Each request has a row, and the rows that are left go to their drafts, in order.
DEVICE bool begin_pass(AnyWorker& worker) {
  worker.forget_addresses();
  worker.enter(PHASE_PLAN);
  const Launch& launch = worker.launch;
  Plan& plan = worker.plan();
  worker.sync();
  int count = 0;
#pragma unroll 1
  for (int index = 0; index < launch.request_count; index++) {
    const Request& request = launch.requests[index];
    Row row = plan.newest[index];
    int yielded = row.position - request.position;
    int most = lesser(ROWS - count - (launch.request_count - index), launch.max_tokens - yielded - 1);
    Draft draft = {};
    if (ROWS > 1 && request.history && launch.request_count < ROWS)
      draft = find_draft(worker, index, yielded, row.healing_state == HEALING_FREE ? most : 0);
    if (worker.thread > 0) row.position += worker.thread, row.token = draft.token, row.earlier = worker.thread;
    if (worker.thread <= draft.length) plan.rows[count + worker.thread] = row;
    if (worker.thread == 0) plan.request_rows[index] = {count, count + 1 + draft.length};
    count += 1 + draft.length;
  }
  if (worker.thread == 0) plan.row_count = count;
  barrier_arrive(&worker.stream.ring.planned);
  worker.sync();
  return true;
}

// Makes this pass's keys, values and states visible to whichever block copies them in the next, and gives the host's
// wish that the launch end. Both are slow, so they come before the head, and count only after it.
template <class Shape> DEVICE int end_layers(Worker<Shape>& worker) {
  if (!Shape::IS_LONE || DELTA_LAYERS || Split<Shape>(worker).has_newest_page()) fence_device(), fence_copy_engine();
  bool asks = rank_of(worker.launch) == 0 && worker.slice.index_in_grid() == 0 && worker.thread == 0;
  return asks ? peek_host(worker.launch.yield_flag) : 0;
}

DEVICE int end_layers(AnyLoader&) { return 0; }

// Chooses the tokens and reports them to the host. A draft stands if it is the token chosen before it, so drafts never
// change what is chosen. True if the launch is over.
template <class Shape> DEVICE bool finish_pass(Worker<Shape>& worker, int yield_flag) {
  worker.enter(PHASE_SAMPLE);
  const Launch& launch = worker.launch;
  Plan& plan = worker.plan();
  // An empty stage says that the loader has done with this pass's plan.
  worker.stream.take(worker.watchdog, 0);
  worker.stream.release();
  worker.sync();
  elect_rows(worker, yield_flag);
  bool is_over = false;
  int row_count = worker.row_count();
#pragma unroll 1
  for (int index = 0; index < row_count;) {
    Row row = plan.rows[index];
    const Request& request = worker.request_of(row);
    Winner best = worker.shared.lasting.row_winners[index];
    int token = request.temperature > 0 ? sample(worker, index, best) : best.ballot.id();
    if (sync_threads_any<WORKER_THREADS>(worker.watchdog.gave_up())) return true;
    int yielded = row.position - request.position;
    if (yielded < request.forced_count) token = request.forced_ids[yielded];

    bool ends = yielded + 1 == launch.max_tokens;
#pragma unroll
    for (int stop_id : request.stop_ids) ends |= token == stop_id;
    is_over |= ends || best.yields;
    auto is_draft = [&](int other) { return other < row_count && plan.rows[other].earlier > 0; };
    bool stands = is_draft(++index) && !ends && plan.rows[index].token == token;
    while (!stands && is_draft(index)) index++;

    int report = token | row.request << REPORT_REQUEST_SHIFT | (row_count - 1) << REPORT_ROWS_SHIFT;
    if (index == row_count) report |= is_over ? REPORT_ENDS_PASS | REPORT_ENDS_LAUNCH : REPORT_ENDS_PASS;
    if (worker.thread == 0) {
      if (worker.slice.index_in_grid() == 0) post_to_host(launch.reports + worker.counters.report_count, report);
      int state = row.healing_state;
      // Only a forced id can be a forbidden one, and it ends healing too.
      if (state != HEALING_FREE) state = lesser<int>(request.healing[state * VOCABULARY_SIZE + token], HEALING_FREE);
      plan.newest[row.request] = {row.pages, row.request, row.position + 1, token, state, 0};
      if (ROWS > 1 && request.history) note_token(request, yielded, token);
    }
    worker.counters.report_count++;
  }
  // The next pass's ring may cover this one's scratch.
  if constexpr (Shape::RING_BYTES < greater(Lone::RING_BYTES, Many::RING_BYTES)) fence_copy_engine();
  return warp_any(is_over);
}

template <class Shape> DEVICE bool finish_pass(Loader<Shape>& loader, int) {
  loader.stream.copy(nullptr, 0);
  return loader.stream.is_closed;
}
