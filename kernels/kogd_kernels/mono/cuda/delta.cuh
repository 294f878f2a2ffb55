// Gated DeltaNet. A head's state S is a matrix of values by keys. Each token decays it and then writes to it,
// S += strength * (v - S k) k', and its output is S q.
//
// A pass moves a request's states past its first row only. Its drafts run on in registers and leave a log, from which
// `keep_drafts` moves the states past those that stand. One block owns a state for a whole launch.
#pragma once
#include "program.cuh"

static_assert(DELTA_HEAD_SIZE == 4 * LANES && SLICES == 1);
constexpr int RECENT_INPUTS = CONVOLUTION_WIDTH - 1;

DEVICE u64 state_slot(const Launch& launch, int delta_layer, int request) {
  return u64(delta_layer) * launch.state_slots + launch.requests[request].state;
}

// The inputs of one channel that came before a request's next token, oldest first and DELTA_CHANNELS apart.
DEVICE u32* recent_inputs(const Launch& launch, int delta_layer, int request, int channel) {
  return (u32*)launch.convolution_states + state_slot(launch, delta_layer, request) * RECENT_INPUTS * DELTA_CHANNELS +
         channel;
}

// The projection's output. The thread that finishes a channel also convolves it, and keeps its recent inputs.
struct Convolve : Output {
  static constexpr bool SEES_OTHER_ROWS = true;
  Mailbox mailbox;
  int delta_layer;
  u32 taps[CONVOLUTION_WIDTH], recent[RECENT_INPUTS];

  template <class Shape> DEVICE void prepare(Worker<Shape>& worker, Product product) {
    const Launch& launch = worker.launch;
    int channel = lesser(product.index, DELTA_CHANNELS - 1),
        request = Shape::IS_LONE ? 0 : row_of(worker, product).request;
#pragma unroll
    for (int tap = 0; tap < CONVOLUTION_WIDTH; tap++) {
      taps[tap] =
          load_element(launch.delta_convolution + (delta_layer * CONVOLUTION_WIDTH + tap) * DELTA_CHANNELS + channel);
      if (tap < RECENT_INPUTS)
        recent[tap] = peek(recent_inputs(launch, delta_layer, request, channel) + tap * DELTA_CHANNELS);
    }
  }

  template <class Shape, class ValueOf> DEVICE void finish(Worker<Shape>& worker, Product product, ValueOf value_of) {
    const Row& row = row_of(worker, product);
    int earlier = Shape::IS_LONE ? 0 : row.earlier;
    if constexpr (!Shape::IS_LONE)
      for (int back = lesser(lesser(earlier, RECENT_INPUTS), product.row); back > 0; back--)
        push(bits_of(value_of(product.row - back)));
    float sum = product.value * widen(taps[RECENT_INPUTS]);
#pragma unroll
    for (int tap = 0; tap < RECENT_INPUTS; tap++) sum += float_of(recent[tap]) * widen(taps[tap]);
    bool is_channel = product.index < DELTA_CHANNELS;  // the output's gates come after the channels
    if (!product.exists) return;
    mailbox.send(product.row * DELTA_PROJECTED_SIZE + product.index, is_channel ? sum * sigmoid(sum) : product.value);
    if (!is_channel || product.row >= worker.row_count()) return;
    if (earlier) {
      worker.exchange().draft_log.inputs[delta_layer][product.row][product.index] = product.value;
    } else {
      push(bits_of(product.value));
      store(recent_inputs(worker.launch, delta_layer, Shape::IS_LONE ? 0 : row.request, product.index));
    }
  }

  DEVICE void push(u32 input) {
#pragma unroll
    for (int tap = 0; tap < RECENT_INPUTS; tap++) recent[tap] = tap + 1 < RECENT_INPUTS ? recent[tap + 1] : input;
  }

  DEVICE void store(u32* target) const {
#pragma unroll
    for (int tap = 0; tap < RECENT_INPUTS; tap++) post(target + tap * DELTA_CHANNELS, recent[tap]);
  }

 private:
  template <class Shape> static DEVICE const Row& row_of(const Worker<Shape>& worker, Product product) {
    return worker.plan().rows[lesser(product.row, worker.row_count() - 1)];
  }
};

// One head's two rows of the rates' matrix. Its block multiplies by them itself, while it waits for the projection.
template <class Shape> struct HeadRates : Matrix<SixteenBit, 2 * Shape::BLOCKS, HIDDEN_SIZE> {
  DEVICE const char* end_of_run(Range) const { return nullptr; }

  DEVICE void copy(StreamWriter& stream, int, int, int column, int width) const {
    stream.copy(this->row(0) + SixteenBit::bytes(1, column), SixteenBit::bytes(1, width), 2,
                stream.lane * SixteenBit::bytes(DELTA_VALUE_HEADS, HIDDEN_SIZE));
  }
};

// Keeps the write's strength and the decay.
struct KeepRates : Output {
  static constexpr int UNIT = 2;
  const float* decay;  // this head's A_log, and DELTA_VALUE_HEADS on, its dt_bias
  float log_rate, step_bias;

  DEVICE void prepare(AnyWorker&, Product) {
    log_rate = load_float(decay), step_bias = load_float(decay + DELTA_VALUE_HEADS);
  }

  template <class Shape> DEVICE void finish(Worker<Shape>& worker, Product product) const {
    float step = product.value + step_bias, softplus = fmaxf(step, 0) + log1pf(fast_exp2(-LOG2_E * fabsf(step)));
    float fade = fast_exp2(-LOG2_E * fast_exp2(LOG2_E * log_rate) * softplus);
    if (product.exists)
      worker.scratch.delta.rates[product.row][product.index % 2] = product.index % 2 ? fade : sigmoid(product.value);
  }
};

// One head of one request.
struct HeadTask {
  int delta_layer, request, head;

  DEVICE float* state(const Launch& launch) const {
    return launch.states +
           (state_slot(launch, delta_layer, request) * DELTA_VALUE_HEADS + head) * DELTA_HEAD_SIZE * DELTA_HEAD_SIZE;
  }
};

template <class Role, class Visit> DEVICE void for_head_tasks(const Role& role, int delta_layer, Visit visit) {
#pragma unroll 1
  for (u32 task = role.slice.index; task < role.launch.request_count * DELTA_VALUE_HEADS; task += GridSlice::BLOCKS)
    visit(HeadTask{delta_layer, int(task / DELTA_VALUE_HEADS), int(task % DELTA_VALUE_HEADS)});
}

// A state in a block's registers. Eight lanes hold one value's row, each of them four runs of four keys.
struct HeadState {
  static constexpr int TURNS = 4, RUNS = 4, TURN_VALUES = DELTA_HEAD_SIZE / TURNS;
  static constexpr u32 STAGES = 2, STAGE_BYTES = DELTA_HEAD_SIZE * DELTA_HEAD_SIZE * sizeof(float) / STAGES;
  int thread;
  float4 cells[TURNS][RUNS];

  DEVICE int value(int turn) const { return turn * TURN_VALUES + thread / 8; }
  DEVICE int key(int run) const { return run * 32 + thread % 8 * 4; }

  // `first` is the start of the first turn's rows.
  DEVICE void load(const float* first, int first_turn, int turns) {
#pragma unroll
    for (int cell = 0; cell < turns * RUNS; cell++)
      cells[first_turn + cell / RUNS][cell % RUNS] =
          *(const float4*)(first + value(cell / RUNS) * DELTA_HEAD_SIZE + key(cell % RUNS));
  }

  DEVICE void store(float* target) const {
#pragma unroll
    for (int cell = 0; cell < TURNS * RUNS; cell++)
      *(float4*)(target + value(cell / RUNS) * DELTA_HEAD_SIZE + key(cell % RUNS)) = cells[cell / RUNS][cell % RUNS];
  }

  DEVICE float times(int turn, const float* vector) const {
    return sum_lanes<1, 8>(
        sum_of<RUNS>([&](int run) { return dot(cells[turn][run], *(const float4*)(vector + key(run))); }));
  }

  DEVICE void write(float fade, const float (&written)[TURNS], const float* keys) {
#pragma unroll
    for (int cell = 0; cell < TURNS * RUNS; cell++) {
      float4 &four = cells[cell / RUNS][cell % RUNS], run = *(const float4*)(keys + key(cell % RUNS));
      float by = written[cell / RUNS];
      four = {four.x * fade + by * run.x, four.y * fade + by * run.y, four.z * fade + by * run.z,
              four.w * fade + by * run.w};
    }
  }
};

// One warp brings one row's query, key and value into shared memory, and gives the output's gates, four to a lane.
template <class Shape> DEVICE float4 receive_token(Worker<Shape>& worker, Mailbox projected, int head, int row) {
  constexpr int KEYS_SIZE = DELTA_KEY_HEADS * DELTA_HEAD_SIZE;
  constexpr float LENGTH_EPSILON = 1e-6f;
  int key_start = head / (DELTA_VALUE_HEADS / DELTA_KEY_HEADS) * DELTA_HEAD_SIZE, value_start = head * DELTA_HEAD_SIZE;
  int starts[] = {key_start, KEYS_SIZE + key_start, 2 * KEYS_SIZE + value_start, DELTA_CHANNELS + value_start};
  Inbox<uint4, 4> inbox{projected.tag};
#pragma unroll
  for (int part = 0; part < 4; part++)
    inbox.expect(part, projected.words + row * DELTA_PROJECTED_SIZE + starts[part] + worker.lane * 4, true);
  await_at_once(worker.watchdog, inbox);

  float4 query = untagged(inbox.words[0]), key = untagged(inbox.words[1]);
  float query_scale = fast_inverse_root((sum_lanes(dot(query, query)) + LENGTH_EPSILON) * DELTA_HEAD_SIZE);
  float key_scale = fast_inverse_root(sum_lanes(dot(key, key)) + LENGTH_EPSILON), overlap = sum_lanes(dot(query, key));
  auto& held = worker.scratch.delta;
  ((float4*)held.queries[row])[worker.lane] = scaled(query, query_scale);
  ((float4*)held.keys[row])[worker.lane] = scaled(key, key_scale);
  ((float4*)held.values[row])[worker.lane] = untagged(inbox.words[2]);
  if (worker.lane == 0) held.overlaps[row] = overlap * query_scale * key_scale;
  return untagged(inbox.words[3]);
}

// One warp norms and gates one row's output.
template <class Shape>
DEVICE void send_recalled(Worker<Shape>& worker, Recalled recalled, int head, int row, float4 gates, uint2 gains) {
  float4 four = ((const float4*)worker.scratch.delta.outputs[row])[worker.lane];
  four = scaled(four, fast_inverse_root(sum_lanes(dot(four, four)) * (1.f / DELTA_HEAD_SIZE) + NORM_EPSILON));
  auto gated = [](float value, u32 gain, float gate) { return value * widen(gain) * gate * sigmoid(gate); };
  int column = head * DELTA_HEAD_SIZE + worker.lane * 4;
  recalled.send<Shape>(row, column, gated(four.x, gains.x, gates.x), gated(four.y, gains.x >> 16, gates.y));
  recalled.send<Shape>(row, column + 2, gated(four.z, gains.y, gates.z), gated(four.w, gains.y >> 16, gates.w));
}

template <class Shape> DEVICE void recur(Loader<Shape>& loader, HeadTask task, Mailbox, Recalled) {
  for (u32 stage = 0; stage < HeadState::STAGES; stage++)
    loader.stream.copy((const char*)task.state(loader.launch) + stage * HeadState::STAGE_BYTES, HeadState::STAGE_BYTES);
}

template <class Shape> DEVICE void recur(Worker<Shape>& worker, HeadTask task, Mailbox projected, Recalled recalled) {
  constexpr int TURNS = HeadState::TURNS, STAGE_TURNS = TURNS / HeadState::STAGES;
  auto& held = worker.scratch.delta;
  Range rows = Shape::IS_LONE ? Range{0, 1} : worker.plan().rows_of(task.request);
  bool has_row = warp_any(rows.begin <= worker.warp && worker.warp < rows.end);
  uint2 gains = load_four_elements(worker.launch.delta_norm + task.delta_layer * DELTA_HEAD_SIZE + worker.lane * 4);
  HeadState state{worker.thread};
#pragma unroll
  for (int turn = 0; turn < TURNS; turn += STAGE_TURNS) {
    state.load((const float*)worker.take(HeadState::STAGE_BYTES, PHASE_DELTA_STARVED), turn, STAGE_TURNS);
    worker.stream.release();
  }
  worker.enter(PHASE_DELTA_WAIT);
  float4 gates = has_row ? receive_token(worker, projected, task.head, worker.warp) : float4{};
  worker.sync();
  worker.enter(PHASE_DELTA);

  float written[TURNS];
  auto move_past = [&](int row) {
    state.write(held.rates[row][1], written, held.keys[row]);
    if (row == rows.begin) return state.store(task.state(worker.launch));
    auto& logged = worker.exchange().draft_log.heads[task.delta_layer][row][task.head];
    if (worker.thread < DELTA_HEAD_SIZE) logged.keys[worker.thread] = held.keys[row][worker.thread];
    if (worker.thread == 0) logged.fade = held.rates[row][1];
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
      if (worker.thread % 8 == 0) logged.written[state.value(turn)] = written[turn];
  };
#pragma unroll 1
  for (int row = rows.begin; warp_any(row < rows.end); row++) {
    float strength = held.rates[row][0], fade = held.rates[row][1];
    // The output is found from the old state, so that a lone row's need not wait for the write.
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      written[turn] = strength * (held.values[row][state.value(turn)] - fade * state.times(turn, held.keys[row]));
      float output = fade * state.times(turn, held.queries[row]) + written[turn] * held.overlaps[row];
      if (worker.thread % 8 == 0) held.outputs[row][state.value(turn)] = output;
    }
    if constexpr (!Shape::IS_LONE) move_past(row);
  }
  worker.sync();
  if (has_row) send_recalled(worker, recalled, task.head, worker.warp, gates, gains);
  if constexpr (Shape::IS_LONE) move_past(0);
  if (task.request == 0 && worker.warp >= worker.row_count() && worker.warp < Shape::ROWS)
    for (int pair = 0; pair < 2; pair++)
      recalled.send<Shape>(worker.warp, task.head * DELTA_HEAD_SIZE + worker.lane * 4 + 2 * pair, 0, 0);
}

template <class Role, class Shape, class End> DEVICE void delta_block(Role& role, const Layer<Shape>& layer, End end) {
  const Launch& model = layer.model;
  int index = layer.mixer();
  Tag& tag = role.tags.template of<Shape>().delta;
  Mailbox projected{layer.buffers.projected, tag};
  Recalled recalled{layer.buffers.recalled, tag};
  tag = tag.next();
  multiply<PHASE_QKV_WAIT>(role, ProjectionMatrix{model.delta_projection}.in_stack(index), layer.normed_input(),
                           Convolve{{}, projected, index});
  for_head_tasks(role, index, [&](HeadTask task) INLINED {
    int first = index * 2 * DELTA_VALUE_HEADS + task.head;
    multiply<PHASE_DELTA_WAIT>(role, HeadRates<Shape>{{model.delta_rates + first * HIDDEN_SIZE}}, layer.normed_input(),
                               KeepRates{{}, model.delta_decay + first});
    recur(role, task, projected, recalled);
  });
  using OutputMatrix = Matrix<LayerFormat, HIDDEN_SIZE, DELTA_VALUES_SIZE>;
  multiply<PHASE_OUTPUT_WAIT>(role, OutputMatrix{model.delta_output}.in_stack(index), recalled, end);
}

// Once the tokens are chosen, moves each request's states past the drafts that stand.
template <class Shape> DEVICE void keep_drafts(Worker<Shape>& worker) {
  if constexpr (!Shape::IS_LONE) {
    worker.enter(PHASE_KEEP_DRAFTS);
    worker.sync();
    const DraftLog& log = worker.exchange().draft_log;
    Range share = Tiling<Shape, ProjectionMatrix, Convolve>::share(worker.slice, {});
    int channels = greater(lesser(share.end, DELTA_CHANNELS) - share.begin, 0);
    for (int request = 0; request < worker.launch.request_count; request++) {
      Range drafts = worker.plan().standing_drafts(request);
      for (int task = worker.thread; drafts.begin < drafts.end && task < DELTA_LAYERS * channels;
           task += WORKER_THREADS) {
        int layer = task / channels, channel = share.begin + task % channels;
        u32* target = recent_inputs(worker.launch, layer, request, channel);
        Convolve window;
#pragma unroll
        for (int tap = 0; tap < RECENT_INPUTS; tap++) window.recent[tap] = peek(target + tap * DELTA_CHANNELS);
        for (int row = drafts.begin; row < drafts.end; row++) window.push(bits_of(log.inputs[layer][row][channel]));
        window.store(target);
      }
    }
    for_head_tasks(worker, 0, [&](HeadTask task) INLINED {
      Range drafts = worker.plan().standing_drafts(task.request);
#pragma unroll 1
      for (; drafts.begin < drafts.end && task.delta_layer < DELTA_LAYERS; task.delta_layer++) {
        HeadState state{worker.thread};
        state.load(task.state(worker.launch), 0, HeadState::TURNS);
        for (int row = drafts.begin; row < drafts.end; row++) {
          auto& logged = log.heads[task.delta_layer][row][task.head];
          float written[HeadState::TURNS];
#pragma unroll
          for (int turn = 0; turn < HeadState::TURNS; turn++) written[turn] = logged.written[state.value(turn)];
          state.write(logged.fade, written, logged.keys);
        }
        state.store(task.state(worker.launch));
      }
    });
    fence_device(), fence_copy_engine();
  }
}

template <class Shape> DEVICE void keep_drafts(Loader<Shape>&) {}
