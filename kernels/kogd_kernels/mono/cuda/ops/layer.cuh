// The sub-blocks from which model families build a layer: attention, the MLP and the head, with their matrices.
#pragma once
#include "ops/all_reduce.cuh"
#include "ops/attention.cuh"
#include "ops/matmul.cuh"
#include "ops/sampling.cuh"

using QkvMatrix = Matrix<QkvFormat, QKV_SIZE, HIDDEN_SIZE, QKV_BIAS>;
using OutputMatrix = Matrix<OutputFormat, HIDDEN_SIZE, QUERY_SIZE, OUTPUT_BIAS>;
using GateUpMatrix = Matrix<GateUpFormat, 2 * MLP_SIZE, HIDDEN_SIZE, MLP_BIAS>;
using DownMatrix = Matrix<DownFormat, HIDDEN_SIZE, MLP_SIZE, MLP_BIAS>;
using ProjectionMatrix = Matrix<DeltaProjectionFormat, DELTA_PROJECTED_SIZE, HIDDEN_SIZE>;
using HeadMatrix = Matrix<HeadFormat, SLICE_IDS, HIDDEN_SIZE>;

DEVICE constexpr bool attends(u32 layer) { return (layer + 1) % ATTENTION_INTERVAL == 0; }

// A layer's index among the layers with the same kind of mixer: attention or DeltaNet.
DEVICE constexpr int mixer_of(u32 layer) {
  return attends(layer) ? layer / ATTENTION_INTERVAL : layer - layer / ATTENTION_INTERVAL;
}

// One layer of one slice, in one pass.
template <class Shape> struct Layer {
  const Launch& model;
  typename Shape::Buffers& buffers;
  int index, stacked;  // `stacked` indexes weights that are stacked over layers and then slices
  Tag tag;

  DEVICE int mixer() const { return mixer_of(index); }
  DEVICE Mailbox input() const { return {buffers.layer_input, tag}; }
  DEVICE Mailbox mlp_input() const { return {buffers.mlp_input, tag}; }
  DEVICE Mailbox output() const { return {buffers.layer_input, tag.next()}; }
  DEVICE Normed normed_input() const { return {input(), model.attention_norm + index * HIDDEN_SIZE}; }
  DEVICE Normed normed_mlp_input() const { return {mlp_input(), model.mlp_norm + index * HIDDEN_SIZE}; }
  DEVICE Gated gated() const { return {buffers.gated, tag}; }
};

template <class Role, class Shape, class Epilogue>
DEVICE void attention_block(Role& role, const Layer<Shape>& layer, Epilogue epilogue) {
  const Launch& model = layer.model;
  auto& buffers = layer.buffers;
  int index = layer.mixer(), stacked = index * SLICES + role.slice.number;
  Tag &own_tag = role.tags.template of<Shape>().attention, tag = DELTA_LAYERS ? own_tag : layer.tag;
  own_tag = own_tag.next();
  Mailbox qkv{buffers.qkv, tag}, split_values{buffers.split_values, tag}, split_scales{buffers.split_scales, tag};
  Attended attended{buffers.attended, tag};
  multiply<PHASE_QKV_WAIT>(role, QkvMatrix{model.qkv, model.qkv_bias}.in_stack(stacked), layer.normed_input(),
                           Send<QKV_SIZE>{{}, qkv});
  attend(role, {index, model.head_norms + index * 2 * HEAD_SIZE, qkv, split_values, split_scales, attended});
  multiply<PHASE_OUTPUT_WAIT>(role, OutputMatrix{model.output, model.output_bias}.in_stack(stacked), attended,
                              epilogue);
}

template <class Role, class Shape, class Epilogue>
DEVICE void mlp_block(Role& role, const Layer<Shape>& layer, Epilogue epilogue) {
  const Launch& model = layer.model;
  multiply<PHASE_GATE_UP_WAIT>(role, GateUpMatrix{model.gate_up, model.gate_up_bias}.in_stack(layer.stacked),
                               layer.normed_mlp_input(), SwiGlu{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(role, DownMatrix{model.down, model.down_bias}.in_stack(layer.stacked), layer.gated(),
                            epilogue);
}

// Each slice computes the logits of its own range of the vocabulary.
template <class Role, class Input> DEVICE void head_block(Role& role, Input input) {
  multiply<PHASE_HEAD_WAIT>(role, HeadMatrix{role.launch.head}.in_stack(role.slice.number), input, StoreLogits{});
}

// Prefetches roughly the rows of a matrix that this block will read, whatever the pass's shape.
template <class Matrix> DEVICE void prefetch_share(AnyProducer& producer, Matrix matrix, Signal until, int max_bytes) {
  Range share = producer.slice.share(Matrix::OUTPUTS, Matrix::Format::ROW_UNIT);
  const char* begin = matrix.row(share.begin);
  if (matrix.weights) producer.pipe.prefetch_until(until, begin, min_of(matrix.row(share.end), begin + max_bytes));
}

DEVICE void prefetch_layer_start(AnyProducer& producer, int layer, Signal until, int max_bytes) {
  int stacked = mixer_of(layer) * SLICES + producer.slice.number;
  if (attends(layer))
    prefetch_share(producer, QkvMatrix{producer.launch.qkv}.in_stack(stacked), until, max_bytes);
  else
    prefetch_share(producer, ProjectionMatrix{producer.launch.delta_projection}.in_stack(stacked), until, max_bytes);
}
