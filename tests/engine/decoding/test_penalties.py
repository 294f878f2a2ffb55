"""min-p and the penalties, against transformers' processors and OpenAI's definition, in both samplers."""

import collections

import numpy as np
import pytest
import torch
import transformers

from kogd_engine import EngineError
from kogd_engine.core import CoreRequest
from kogd_engine.decoding.penalties import Penalties
from kogd_engine.decoding.sampling import Sampler, SamplingParams, gumbel_noise
from kogd_engine.llama.sampling import NumpySampler
from tests.engine.checkpoints import random_ids

SIZE = 40
SAMPLERS = pytest.mark.parametrize(("kind", "convert"), [(Sampler, torch.from_numpy), (NumpySampler, np.asarray)])
STRENGTHS = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.2}


def penalties_of(ids, **fields):
    return Penalties.of(CoreRequest(ids, **fields), np.array(ids, dtype=np.int32))


def defined_logits(logits, prompt, output, repetition_penalty, presence_penalty, frequency_penalty):
    processor = transformers.RepetitionPenaltyLogitsProcessor(repetition_penalty)
    logits = processor(torch.tensor([prompt + output]), logits[None].clone())[0]
    for token, count in collections.Counter(output).items():
        logits[token] -= count * frequency_penalty + presence_penalty
    return logits


@SAMPLERS
@pytest.mark.parametrize("min_p", [0.0, 0.2, 1.0])
def test_each_token_is_drawn_from_what_transformers_processors_leave(kind, convert, min_p):
    params, prompt, output = SamplingParams(1.5, top_k=20, top_p=0.9, seed=3, min_p=min_p), [3, 5, 5, 39], []
    warpers = [transformers.TemperatureLogitsWarper(1.5), transformers.TopKLogitsWarper(20)]
    warpers += [transformers.TopPLogitsWarper(0.9), transformers.MinPLogitsWarper(min_p)]
    sampler = kind(params, SIZE, penalties=penalties_of(prompt, **STRENGTHS))
    for position, logits in enumerate(2 * torch.randn(60, SIZE, generator=torch.Generator().manual_seed(0))):
        expected, given = defined_logits(logits, prompt, output, **STRENGTHS), convert(logits.numpy().copy())
        penalized = sampler.penalties.applied_to(given, lambda values, given=given: sampler.array_like(given, values))
        torch.testing.assert_close(torch.as_tensor(penalized), expected)
        scores = transformers.LogitsProcessorList(warpers)(None, expected[None])[0]
        output.append(sampler.choose(given, position))
        assert output[-1] == (scores + gumbel_noise(params.seed_word, position, SIZE, scores.device)).argmax()
        assert torch.equal(torch.as_tensor(given), logits)
        sampler.accept(output[-1])


def test_draft_tokens_count_for_the_rows_after_them():
    sampler = Sampler(SamplingParams(), 2, penalties=penalties_of([0], frequency_penalty=1.0))
    assert sampler.verify(torch.tensor([[1.5, 0.0]] * 4), 0, [0, 0, 0]) == [0, 0, 1]


def test_output_from_before_a_preemption_still_counts_as_output():
    resumed = penalties_of([1, 2, 2, 7, 2], resumed_tokens=3, **STRENGTHS)
    unbroken = penalties_of([1, 2], **STRENGTHS).after(2).after(7).after(2)
    for penalties in (resumed, unbroken):
        assert (penalties.seen_ids.tolist(), penalties.output_counts.tolist()) == ([1, 2, 7], [0, 2, 1])
    assert penalties_of([1, 2]) is None


def test_a_generation_follows_the_definition_with_and_without_drafts(engine):
    prompt, output = random_ids(6) * 3, []
    for _ in range(12):
        output.append(int(defined_logits(engine.logits(prompt + output)[-1], prompt, output, **STRENGTHS).argmax()))
    for draft in (False, True):
        assert list(engine.generate(prompt, 12, draft=draft, **STRENGTHS)) == output
    assert list(engine.generate(prompt, 12)) != output


@pytest.mark.parametrize("name", ["min_p", *STRENGTHS])
def test_a_value_out_of_range_is_named(engine, name):
    for value in (-3, 101, float("nan"), "1"):
        with pytest.raises(EngineError, match=f"{name} must be from"):
            engine.generate([1], **{name: value})
