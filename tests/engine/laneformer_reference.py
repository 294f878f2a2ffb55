"""Laneformer's equations on the stored tensors, lane by lane, for options that laneformer-tiny has no logits for."""

import math

import torch


def reference_logits(config, tensors, ids):
    """`config` is spelt as laneformer-tiny's is, and has no RoPE scaling."""
    tensors = {name.removeprefix("model.").removesuffix(".weight"): value.double() for name, value in tensors.items()}
    lanes, delay = range(config["num_lanes"]), config["broadcast_delay"]

    def norm(stream, gain):
        return tensors[gain] * stream / (stream.square().mean(-1, keepdim=True) + config["norm_eps"]).sqrt()

    def attention(stream, layer, lane):
        normed = norm(stream, f"layers.{layer}.attention_norm")
        *inputs, output = (tensors[f"layers.{layer}.attention.w{name}"][lane] for name in "qkvo")
        window = config["sliding_window"] if layer in config["swa_layers"] else len(ids)
        return _attend(config, *(normed @ matrix.T for matrix in inputs), window) @ output.T

    def mlp(stream, layer, lane):
        normed = norm(stream, f"layers.{layer}.ffn_norm")
        gate, down, up = (tensors[f"layers.{layer}.feed_forward.w{number}"][lane] for number in (1, 2, 3))
        return (torch.nn.functional.silu(normed @ gate.T) * (normed @ up.T)) @ down.T

    streams, outputs = [tensors["tok_embeddings"][ids] for _ in lanes], {}
    for layer in range(config["num_hidden_layers"]):
        for block, mixes in ((attention, config["use_attention_comm"]), (mlp, config["use_mlp_comm"])):
            own = outputs[block, layer] = [block(streams[lane], layer, lane) for lane in lanes]
            for lane in lanes:
                if layer < delay and config["use_early_comm"]:
                    added = sum(own)
                elif layer >= delay and mixes:
                    added = own[lane] + sum(outputs[block, layer - delay][other] for other in lanes if other != lane)
                else:
                    added = math.sqrt(len(lanes)) * own[lane]
                streams[lane] = streams[lane] + added

    head = tensors["tok_embeddings" if config["tie_word_embeddings"] else "lm_head"]
    if config["lm_head_type"] == "vocab_parallel":
        return torch.cat([norm(streams[lane], "norm") @ head[lane].T for lane in lanes], dim=1).float()
    if config["pre_norm_lane_agg"]:
        return (norm(sum(streams), "norm") @ head.T).float()
    return (sum(norm(stream, "norm") for stream in streams) / len(lanes) @ head.T).float()


def _attend(config, queries, keys, values, window):
    size, positions = config["hidden_size"] // config["num_attention_heads"], torch.arange(len(queries))
    angles = positions[:, None] * config["rope_theta"] ** (-torch.arange(0, size, 2).double() / size)
    distances = positions[:, None] - positions

    def turned(head):
        pairs = torch.complex(head[:, 0::2], head[:, 1::2]) * torch.exp(1j * angles)
        return torch.view_as_real(pairs).flatten(1)

    heads = []
    for index, query in enumerate(queries.split(size, dim=1)):
        shared = index // (config["num_attention_heads"] // config["num_key_value_heads"])
        scores = turned(query) @ turned(keys.split(size, dim=1)[shared]).T / math.sqrt(size)
        scores[(distances < 0) | (distances >= window)] = -math.inf
        heads.append(scores.softmax(dim=1) @ values.split(size, dim=1)[shared])
    return torch.cat(heads, dim=1)
