// What the families' programs have in common: a layer's weights, its attention, and the loop over passes.
#pragma once
#include "attention.cuh"
#include "block.cuh"
#include "matrix.cuh"
#include "sampling.cuh"

using QkvMatrix = Matrix<LayerFormat, QKV_SIZE, HIDDEN_SIZE, QKV_BIAS>;
using OutputMatrix = Matrix<LayerFormat, HIDDEN_SIZE, QUERY_SIZE, OUTPUT_BIAS>;
using GateUpMatrix = Matrix<LayerFormat, 2 * MLP_SIZE, HIDDEN_SIZE, MLP_BIAS>;
using DownMatrix = Matrix<LayerFormat, HIDDEN_SIZE, MLP_SIZE, MLP_BIAS>;

// One layer of one slice, in one pass.
template <class Shape> struct Layer {
  const Launch& model;
  typename Shape::SliceExchange& buffers;
  int index, stacked;  // `stacked` counts the slices of earlier layers too
  Tag tag;

  DEVICE Mailbox input() const { return {buffers.layer_input, tag}; }
  DEVICE Mailbox mlp_input() const { return {buffers.mlp_input, tag}; }
  DEVICE Mailbox output() const { return {buffers.layer_input, tag.next()}; }
  DEVICE Normed normed_mlp_input() const { return {mlp_input(), model.mlp_norm + index * HIDDEN_SIZE}; }
  DEVICE Packed gated() const { return {{buffers.gated, tag}}; }
};

template <class Role, class Shape, class End>
DEVICE void attention_block(Role& role, const Layer<Shape>& layer, End end) {
  const Launch& model = layer.model;
  auto& buffers = layer.buffers;
  Mailbox qkv{buffers.qkv, layer.tag};
  Packed attended{{buffers.attended, layer.tag}};
  multiply<PHASE_QKV_WAIT>(role, QkvMatrix{model.qkv, model.qkv_bias}.in_stack(layer.stacked),
                           Normed{layer.input(), model.attention_norm + layer.index * HIDDEN_SIZE},
                           Send<QKV_SIZE>{{}, qkv});
  attend(role, {layer.index,
                model.head_norms + layer.index * 2 * HEAD_SIZE,
                qkv,
                {buffers.split_values, layer.tag},
                {buffers.split_scales, layer.tag},
                attended});
  multiply<PHASE_OUTPUT_WAIT>(role, OutputMatrix{model.output, model.output_bias}.in_stack(layer.stacked), attended,
                              end);
}

template <class Role, class Shape, class End> DEVICE void mlp_block(Role& role, const Layer<Shape>& layer, End end) {
  const Launch& model = layer.model;
  multiply<PHASE_GATE_UP_WAIT>(role, GateUpMatrix{model.gate_up, model.gate_up_bias}.in_stack(layer.stacked),
                               layer.normed_mlp_input(), Gate{{}, layer.gated()});
  multiply<PHASE_DOWN_WAIT>(role, DownMatrix{model.down, model.down_bias}.in_stack(layer.stacked), layer.gated(), end);
}

// Each slice has its part of the vocabulary.
template <class Role, class Shape, class Input>
DEVICE void head_block(Role& role, const Layer<Shape>& last, Input input) {
  using Head = Matrix<SixteenBit, Shape::SLICE_IDS, HIDDEN_SIZE>;
  multiply<PHASE_HEAD_WAIT>(role, Head{last.model.head}.in_stack(role.slice.number), input, KeepLogits{});
}

// Decodes until the launch is over. The head is given the place of one more layer.
template <class Shape, class RunLayer, class RunHead>
DEVICE void decode_passes(const Launch& launch, RunLayer run_layer, RunHead run_head) {
  run_block<Shape>(launch, Shape::Slice::of_block(block_index()), [&](auto& role) {
    auto& buffers = ((typename Shape::Exchange*)launch.exchange)->slices[role.slice.number];
    auto layer_at = [&](int index, Tag tag) {
      return Layer<Shape>{launch, buffers, index, index * Shape::SLICES + role.slice.number, tag};
    };
    for (Tag tag; role.pass < launch.passes; role.pass++, tag = tag.next()) {
      embed(role, launch.embedding, Reduce{{}, layer_at(0, tag).input()});
#pragma unroll 1
      for (int index = 0; index < LAYERS; index++, tag = tag.next()) {
        role.begin_layer(index);
        run_layer(role, layer_at(index, tag));
      }
      seal_cache(role);
      int yield_flag = read_yield_flag(role);
      run_head(role, layer_at(LAYERS, tag));
      if (finish_pass(role, yield_flag)) return;
    }
  });
}
