// What the families' programs have in common: a layer's weights, its attention, and the loop over passes.
#pragma once
#include "attention.cuh"
#include "block.cuh"
#include "matrix.cuh"
#include "parts.cuh"
#include "passes.cuh"

HOST_VISIBLE u64 buffer_bytes[] = {sizeof(Exchange), sizeof(Links)};

using QkvMatrix = Matrix<LayerFormat, QKV_SIZE, HIDDEN_SIZE, QKV_BIAS>;
using OutputMatrix = Matrix<LayerFormat, HIDDEN_SIZE, QUERY_SIZE, OUTPUT_BIAS>;
using GateUpMatrix = Matrix<LayerFormat, 2 * MLP_SIZE, HIDDEN_SIZE, MLP_BIAS>;
using DownMatrix = Matrix<LayerFormat, HIDDEN_SIZE, MLP_SIZE, MLP_BIAS>;
using ProjectionMatrix = Matrix<LayerFormat, DELTA_PROJECTED_SIZE, HIDDEN_SIZE>;
using HeadMatrix = Matrix<SixteenBit, SLICE_IDS, HIDDEN_SIZE>;

DEVICE constexpr bool attends(u32 layer) { return (layer + 1) % ATTENTION_INTERVAL == 0; }

// A layer's number among those of its kind.
DEVICE constexpr int mixer_of(u32 layer) {
  return attends(layer) ? layer / ATTENTION_INTERVAL : layer - layer / ATTENTION_INTERVAL;
}

// One layer of one slice, in one pass.
template <class Shape> struct Layer {
  const Launch& model;
  typename Shape::Buffers& buffers;
  int index, stacked;  // `stacked` counts the slices of earlier layers too
  Tag tag;

  DEVICE int mixer() const { return mixer_of(index); }
  DEVICE Mailbox input() const { return {buffers.layer_input, tag}; }
  DEVICE Mailbox mlp_input() const { return {buffers.mlp_input, tag}; }
  DEVICE Mailbox output() const { return {buffers.layer_input, tag.next()}; }
  DEVICE Normed normed_input() const { return {input(), model.attention_norm + index * HIDDEN_SIZE}; }
  DEVICE Normed normed_mlp_input() const { return {mlp_input(), model.mlp_norm + index * HIDDEN_SIZE}; }
  DEVICE Gated gated() const { return {buffers.gated, tag}; }
};

template <class Role, class Shape, class End>
DEVICE void attention_block(Role& role, const Layer<Shape>& layer, End end) {
  const Launch& model = layer.model;
  auto& buffers = layer.buffers;
  int index = layer.mixer(), stacked = index * SLICES + role.slice.number;
  Tag &own_tag = role.tags.template of<Shape>().attention, tag = DELTA_LAYERS ? own_tag : layer.tag;
  own_tag = own_tag.next();
  Mailbox qkv{buffers.qkv, tag};
  Attended attended{buffers.attended, tag};
  multiply<PHASE_QKV_WAIT>(role, QkvMatrix{model.qkv, model.qkv_bias}.in_stack(stacked), layer.normed_input(),
                           Send<QKV_SIZE>{{}, qkv});
  attend(role, {index,
                model.head_norms + index * 2 * HEAD_SIZE,
                qkv,
                {buffers.split_values, tag},
                {buffers.split_scales, tag},
                attended});
  multiply<PHASE_OUTPUT_WAIT>(role, OutputMatrix{model.output, model.output_bias}.in_stack(stacked), attended, end);
}

template <class Role, class Shape, class End> DEVICE void mlp_block(Role& role, const Layer<Shape>& layer, End end) {
  const Launch& model = layer.model;
  multiply<PHASE_GATE_UP_WAIT>(role, GateUpMatrix{model.gate_up, model.gate_up_bias}.in_stack(layer.stacked),
                               layer.normed_mlp_input(), Gate{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(role, DownMatrix{model.down, model.down_bias}.in_stack(layer.stacked), layer.gated(), end);
}

// Each slice has its part of the vocabulary.
template <class Role, class Input> DEVICE void head_block(Role& role, Input input) {
  multiply<PHASE_HEAD_WAIT>(role, HeadMatrix{role.launch.head}.in_stack(role.slice.number), input, KeepLogits{});
}

// About what a block reads of a matrix, whatever the pass's shape.
template <class Matrix> DEVICE void prefetch_share(AnyLoader& loader, Matrix matrix, Signal until, int most_bytes) {
  Range share = loader.slice.share(Matrix::OUTPUTS, Matrix::Format::ROW_UNIT);
  const char* begin = matrix.row(share.begin);
  if (matrix.weights) loader.stream.prefetch_until(until, begin, lesser(matrix.row(share.end), begin + most_bytes));
}

DEVICE void prefetch_layer_start(AnyLoader& loader, int layer, Signal until, int most_bytes) {
  int stacked = mixer_of(layer) * SLICES + loader.slice.number;
  if (attends(layer))
    prefetch_share(loader, QkvMatrix{loader.launch.qkv}.in_stack(stacked), until, most_bytes);
  else
    prefetch_share(loader, ProjectionMatrix{loader.launch.delta_projection}.in_stack(stacked), until, most_bytes);
}

// The loader cannot know a pass's shape before the tokens are chosen. Meanwhile it fetches the first layer into L2.
DEVICE bool begin_pass(AnyLoader& loader) {
  Signal planned = loader.stream.next_plan();
  prefetch_layer_start(loader, 0, planned, PREFETCH_BYTES);
  if constexpr (EXPERTS == 0) {
    prefetch_share(loader, OutputMatrix{loader.launch.output}.in_stack(loader.slice.number), planned, PREFETCH_BYTES);
    prefetch_share(loader, GateUpMatrix{loader.launch.gate_up}.in_stack(loader.slice.number), planned, PREFETCH_BYTES);
  }
  loader.stream.await_workers(planned);
  return !loader.stream.is_closed;
}

// True if the launch is over. The head is given the place of one more layer.
template <class Family, class Shape, class AnyRole> DEVICE bool run_pass(AnyRole& any_role) {
  typename AnyRole::template Shaped<Shape> role{any_role, Shape::scratch_in(any_role.shared)};
  role.forget_addresses();
  role.stream.restart(Shape::RING_BYTES);
  Tags& tags = role.tags.template of<Shape>();
  auto& buffers = role.exchange().slices[role.slice.number].template of<Shape>();
  auto layer_at = [&](int index) {
    return Layer<Shape>{role.launch, buffers, index, index * SLICES + role.slice.number, tags.layer};
  };
  embed(role, role.launch.embedding, Reduce<Shape>{{}, layer_at(0).input()});
#pragma unroll 1
  for (int index = 0; index < LAYERS; index++, tags.layer = tags.layer.next()) {
    role.forget_addresses();
    role.begin_layer(index);
    Family::run_layer(role, layer_at(index));
  }
  role.forget_addresses();
  int yield_flag = end_layers(role);
  Family::run_head(role, layer_at(LAYERS));
  tags.layer = tags.layer.next(), tags.pass = tags.pass.next();
  bool is_over = finish_pass(role, yield_flag);
  Family::settle(role);
  return is_over;
}

// A family gives `run_layer`, and may replace these.
struct PlainFamily {
  template <class Role, class Shape> static DEVICE void run_head(Role& role, const Layer<Shape>& last) {
    head_block(role, Normed{last.input(), last.model.final_norm});
  }

  // For what can be done only once a pass's tokens are chosen.
  static DEVICE void settle(const Role&) {}
};

template <class Family> struct Passes {
  template <class AnyRole> static DEVICE void run(AnyRole& role) {
    begin_launch(role);
#pragma unroll 1
    while (begin_pass(role)) {
      if constexpr (ROWS > 1) {
        if (warp_any(role.plan().row_count > 1)) {
          if (run_pass<Family, Many>(role)) return;
          continue;
        }
      }
      if (run_pass<Family, Lone>(role)) return;
    }
  }
};
