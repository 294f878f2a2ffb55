// The loop that every model family shares: plan a pass's rows, run the layers, sample, and verify the draft tokens.
#pragma once
#include "ops/layer.cuh"
#include "ops/proposer.cuh"

HOST_VISIBLE u64 buffer_bytes[] = {sizeof(Exchange), sizeof(PeerBuffer)};

// A launch may begin with the few prompt tokens that are not cached. The prompt's last token is at `request.position`.
DEVICE int prompt_token(const Request& request, int position) {
  int following = request.position - position;
  return following ? request.prefill_ids[request.prefill_count - following] : request.token;
}

DEVICE void begin_launch(AnyConsumer& consumer) {
  int index = consumer.thread;
  if (index >= consumer.launch.request_count) return;
  const Request& request = consumer.launch.requests[index];
  int position = request.position - request.prefill_count;
  consumer.plan().newest[index] = {request.pages,         index, position, prompt_token(request, position),
                                   request.healing_state, 0};
  consumer.plan().proposers[index] = {request.proposer_state, 0};
}

DEVICE void begin_launch(AnyProducer&) {}

// Plans the pass. Each request gets a row, and then rows for the rest of its prompt, which must fit unless it is alone.
// The remaining rows go to draft tokens: each request in turn may take an equal share of those that are left.
DEVICE bool begin_pass(AnyConsumer& consumer) {
  consumer.stop_hoisting();
  consumer.enter(PHASE_PLAN);
  const Launch& launch = consumer.launch;
  Plan& plan = consumer.plan();
  consumer.sync();
  auto prompt_rows = [&](int index) {
    return min_of(max_of(launch.requests[index].position - plan.newest[index].position, 0), ROWS - 1);
  };
  int count = 0, spare_rows = ROWS - launch.request_count, sharers = 0;
#pragma unroll 1
  for (int index = 0; index < launch.request_count; index++)
    spare_rows -= prompt_rows(index), sharers += launch.requests[index].history != nullptr;
#pragma unroll 1
  for (int index = 0; index < launch.request_count; index++) {
    const Request& request = launch.requests[index];
    Row row = plan.newest[index];
    int generated = max_of(row.position - request.position, 0), known = prompt_rows(index);
    Draft draft = {};
    if (ROWS > 1 && request.history && launch.request_count < ROWS) {
      int limit = min_of(ceil_div(spare_rows, sharers--), launch.max_tokens - generated - 1);
      draft = propose(consumer, index, generated, limit);
      row.healing_state = heal_draft(request, row.healing_state, draft, consumer.thread - known);
    }
    int rows = 1 + known + draft.length;
    if (0 < consumer.thread && consumer.thread < rows) {
      row.position += consumer.thread, row.draft_index = consumer.thread;
      row.token =
          consumer.thread <= known ? prompt_token(request, row.position) : draft.token(consumer.thread - known - 1);
    }
    if (consumer.thread < rows) plan.rows[count + consumer.thread] = row;
    if (consumer.thread == 0) plan.request_rows[index] = {count, count + rows};
    count += rows, spare_rows -= draft.length;
  }
  if (consumer.thread == 0) plan.row_count = count;
  consumer.sync();
  plan_splits(consumer);
  mbarrier_arrive(&consumer.pipe.ring.planned);
  consumer.sync();
  return true;
}

// Makes this pass's KV cache and state writes visible to the next pass's TMA loads, in any block, and reads the host's
// stop flag. Both are slow, so they start before the head, although they are needed only after it.
template <class Shape> DEVICE int end_layers(Consumer<Shape>& consumer) {
  if (DELTA_LAYERS || writes_cache(consumer)) fence_device(), fence_proxy_async();
  bool asks = rank_of(consumer.launch) == 0 && consumer.slice.index_in_grid() == 0 && consumer.thread == 0;
  return asks ? load_from_host(consumer.launch.stop_flag) : 0;
}

DEVICE int end_layers(AnyProducer&) { return 0; }

// Samples the tokens and reports them to the host. A draft token is accepted if it equals the token sampled from the
// row before, so speculative decoding never changes the output. Returns true if the launch is over.
template <class Shape> DEVICE bool finish_pass(Consumer<Shape>& consumer, int stop_flag) {
  consumer.enter(PHASE_SAMPLE);
  const Launch& launch = consumer.launch;
  Plan& plan = consumer.plan();
  // An empty stage signals that the producer has finished reading this pass's plan.
  consumer.acquire(0, PHASE_SAMPLE);
  consumer.pipe.release();
  consumer.sync();
  argmax_rows(consumer, stop_flag);
  bool is_over = false;
  int row_count = consumer.row_count();
#pragma unroll 1
  for (int index = 0; index < row_count;) {
    Row row = plan.rows[index];
    const Request& request = consumer.request_of(row);
    Argmax best = consumer.shared.persistent.row_argmax[index];
    int generated = row.position - request.position;
    int token = request.temperature > 0 && generated >= 0 ? sample(consumer, index, best) : best.candidate.id();
    if (sync_threads_any<CONSUMER_THREADS>(consumer.watchdog.gave_up())) return true;
    if (generated < 0) {  // The prompt goes on, so there is nothing to verify or to report.
      row.position++, row.token = prompt_token(request, row.position), row.draft_index = 0;
      if (consumer.thread == 0) plan.newest[row.request] = row;
      index++;
      continue;
    }
    if (generated < request.forced_count) token = request.forced_ids[generated];

    bool ends = generated + 1 == launch.max_tokens;
#pragma unroll
    for (int stop_id : request.stop_ids) ends |= token == stop_id;
    is_over |= ends || best.must_stop;
    auto is_draft = [&](int other) { return other < row_count && plan.rows[other].draft_index > 0; };
    bool is_accepted = is_draft(++index) && !ends && plan.rows[index].token == token;
    while (!is_accepted && is_draft(index)) index++;

    int report = token | row.request << REPORT_REQUEST_SHIFT | (row_count - 1) << REPORT_ROWS_SHIFT;
    if (index == row_count) report |= is_over ? REPORT_ENDS_PASS | REPORT_ENDS_LAUNCH : REPORT_ENDS_PASS;
    if (consumer.thread == 0) {
      if (consumer.slice.index_in_grid() == 0) store_to_host(launch.reports + consumer.counters.report_count, report);
      int state = row.healing_state;
      // Only a forced id can be a forbidden one, and it ends healing too.
      if (state != HEALING_FREE) state = min_of<int>(request.healing[state * VOCABULARY_SIZE + token], HEALING_FREE);
      plan.newest[row.request] = {row.pages, row.request, row.position + 1, token, state, 0};
      if (ROWS > 1 && request.history) append_token(request, generated, token);
    }
    consumer.counters.report_count++;
  }
  // The next pass's ring may overlap this pass's scratch.
  if constexpr (Shape::RING_BYTES < max_of(SingleRow::RING_BYTES, MultiRow::RING_BYTES)) fence_proxy_async();
  return warp_any(is_over);
}

template <class Shape> DEVICE bool finish_pass(Producer<Shape>& producer, int) {
  producer.pipe.copy(nullptr, 0);
  return producer.pipe.is_closed;
}

// Until the tokens are sampled, the producer cannot know a pass's shape, so it prefetches the first layer into L2.
DEVICE bool begin_pass(AnyProducer& producer) {
  Signal planned = producer.pipe.next_plan();
  prefetch_layer_start(producer, 0, planned, PREFETCH_BYTES);
  if constexpr (EXPERTS == 0) {
    int slice = producer.slice.number;
    if constexpr (attends(0))
      prefetch_share(producer, OutputMatrix{producer.launch.output}.in_stack(slice), planned, PREFETCH_BYTES);
    prefetch_share(producer, GateUpMatrix{producer.launch.gate_up}.in_stack(slice), planned, PREFETCH_BYTES);
  }
  producer.pipe.await_consumers(planned);
  return !producer.pipe.is_closed;
}

// Returns true if the launch is over. The head counts as one more layer.
template <class Family, class Shape, class AnyRole> DEVICE bool run_pass(AnyRole& any_role) {
  typename AnyRole::template Shaped<Shape> role{any_role, Shape::scratch_in(any_role.shared)};
  role.stop_hoisting();
  role.pipe.restart(Shape::RING_BYTES);
  Tags& tags = role.tags.template of<Shape>();
  auto& buffers = role.exchange().slices[role.slice.number].template of<Shape>();
  auto layer_at = [&](int index) {
    return Layer<Shape>{role.launch, buffers, index, index * SLICES + role.slice.number, tags.layer};
  };
  embed(role, role.launch.embedding, AddResidual<Shape>{{}, layer_at(0).input()});
#pragma unroll 1
  for (int index = 0; index < LAYERS; index++, tags.layer = tags.layer.next()) {
    role.stop_hoisting();
    role.begin_layer(index);
    Family::run_layer(role, layer_at(index));
  }
  role.stop_hoisting();
  int stop_flag = end_layers(role);
  Family::run_head(role, layer_at(LAYERS));
  tags.layer = tags.layer.next(), tags.pass = tags.pass.next();
  bool is_over = finish_pass(role, stop_flag);
  Family::after_sampling(role);
  return is_over;
}

// A model family defines `run_layer`, and may override these.
struct BaseFamily {
  template <class Role, class Shape> static DEVICE void run_head(Role& role, const Layer<Shape>& last) {
    head_block(role, Normed{last.input(), last.model.final_norm});
  }

  // For work that must wait until a pass's tokens have been sampled.
  static DEVICE void after_sampling(const Role&) {}
};

template <class Family> struct DecodeLoop {
  template <class AnyRole> static DEVICE void run(AnyRole& role) {
    begin_launch(role);
#pragma unroll 1
    while (begin_pass(role)) {
      if constexpr (ROWS > 1) {
        if (warp_any(role.plan().row_count > 1)) {
          if (run_pass<Family, MultiRow>(role)) return;
          continue;
        }
      }
      if (run_pass<Family, SingleRow>(role)) return;
    }
  }
};
