"""The doctor's checks that involve text: the tokenizer, and continuations whose right answer is known."""

from pathlib import Path
from typing import TYPE_CHECKING

import tokenizers

from kogd.doctor.findings import Finding
from kogd.prompts.builder import PromptBuilder
from kogd.prompts.tokenizer import Tokenizer
from kogd.worker.serving import healing_states
from kogd_comm.wire.messages import Complete
from kogd_engine.core import CoreRequest, EngineCore

if TYPE_CHECKING:  # it imports torch
    from kogd_engine import Engine

_SAMPLE = 'def greet(name):\n    if name:\n\t\treturn f"héllo {name} 漢字 😀"  # 1234\n\n\nprint(greet("x"))\n'

# Published for kogai/laneformer-2b-it, as a raw prompt.
LANEFORMER_PROMPT = "The capital of France is"
LANEFORMER_IDS = (1, 450, 7483, 310, 3444, 338)
LANEFORMER_ANSWER = " Paris, and the capital of Spain is"
_NEAR_TIE_LOGITS = 0.5  # 16-bit and FP8 rounding can swap two tokens that are this close

# Even a model of 14M parameters gets this right, but only if it attends to the right places in the right order.
_CODE = """def send(sender, weight, address, courier, deadline):
    return post(sender, weight, address, courier, deadline)


def resend(sender, weight, address, courier, deadline):
"""
_CODE_TYPED = "    return post(sender, wei"
_CODE_ANSWER = "ght, address, courier, deadline"


def check_tokenizer(folder: Path, prompts: PromptBuilder) -> Finding:
    tokenizer = prompts.tokenizer
    cure = "use the tokenizer.json that came with these weights, or report it"
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.no_truncation()
    library.no_padding()
    ours = tokenizer.encode(_SAMPLE.splitlines(keepends=True), opens_document=True).tolist()
    if ours != library.encode(_SAMPLE, add_special_tokens=False).ids:
        return Finding("FAIL", f"kogd and the tokenizers library encode a sample differently; {cure}")
    text = _SAMPLE + "".join(tokenizer.control_ids)
    if _decoded(tokenizer, tokenizer.encode([text]).tolist()) != text:
        return Finding("FAIL", f"a sample does not survive encoding and decoding; {cure}")
    names = {token: name for name, token in tokenizer.control_ids.items()}
    kind = "SentencePiece" if tokenizer.sentencepiece else "byte-level"
    begins = " ".join(names.get(token, str(token)) for token in tokenizer.begin_ids)
    facts = f"{kind} BPE, {tokenizer.size:,} tokens, {f'BOS {begins}' if begins else 'no BOS'}"
    if not prompts.stop_ids:
        return Finding("note", f"{facts}; no stop token is named, so add eos_token_id to config.json")
    return Finding("ok", f"{facts}; stops at {' '.join(names[token] for token in prompts.stop_ids)}")


def check_published(engine: "Engine", tokenizer: Tokenizer, prompt: str, answer: str) -> Finding:
    """For a model whose own greedy continuation of `prompt` is known."""
    ids = document_ids(tokenizer, prompt)
    expected = document_ids(tokenizer, prompt + answer)[len(ids) :]
    said = _decoded(tokenizer, list(engine.generate(ids, len(expected))))
    if said == answer:
        return Finding("ok", f"{prompt!r} goes on {said!r}, as published")
    facts = f"{prompt!r} goes on {said!r}, and the published text is {answer!r}"
    if said.split()[:1] == answer.split()[:1] and _largest_shortfall(engine, ids, expected) < _NEAR_TIE_LOGITS:
        return Finding("note", f"{facts}; they part at a near tie, so cannot judge: try `--dtype float32`, unquantised")
    return Finding("FAIL", f"{facts}; unless these weights are a fine-tune, report it with your config.json")


def check_code(core: EngineCore, prompts: PromptBuilder) -> Finding:
    """Works for any model that has seen code. It takes the same path as a real request, token healing included."""
    request = Complete(path="parcel.py", prefix=(_CODE,), typed=_CODE_TYPED, suffix="\n", max_tokens=64)
    needed_tokens = len(prompts.tokenizer.encode([_CODE, _CODE_TYPED, _CODE_ANSWER]))
    if 2 * needed_tokens > core.info.context_tokens:
        return Finding("note", f"cannot judge: {core.info.context_tokens} tokens of context are too few for the sample")
    prompt = prompts.build(request)
    healing = healing_states(prompt.healing.table, prompts.tokenizer.vocabulary.sorted_ids)
    output, said = prompts.output(request, prompt), ""
    state = core.add_request(
        CoreRequest(
            prompt.ids, needed_tokens, stop_ids=prompts.stop_ids, healing=healing, id_limit=prompts.tokenizer.size
        )
    )
    while not core.is_idle:
        for token in core.step().tokens.get(state, ()):
            said += "" if state.is_aborted else output.push(token)
            if output.stop_reason or len(said) >= len(_CODE_ANSWER):
                core.abort(state)
    if state.error is not None:
        raise state.error
    if said.startswith(_CODE_ANSWER):
        return Finding("ok", "it finishes a call with the right arguments; a slight fault could still pass this")
    return Finding(
        "FAIL",
        f"{_CODE_TYPED.strip()!r} goes on {said!r}, not {_CODE_ANSWER!r}; "
        "check that the config, the weights and the tokenizer are one code model's",
    )


def document_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return [*tokenizer.begin_ids, *tokenizer.encode([text], opens_document=True).tolist()]


def _largest_shortfall(engine: "Engine", prompt: list[int], expected: list[int]) -> float:
    """How far the logit of an expected token lies below the best one, at worst."""
    logits = engine.logits([*prompt, *expected[:-1]])[len(prompt) - 1 :]
    return max(float(line.max() - line[token]) for line, token in zip(logits, expected, strict=True))


def _decoded(tokenizer: Tokenizer, ids: list[int]) -> str:
    return b"".join(tokenizer.vocabulary.spellings.get(token, b"") for token in ids).decode(errors="replace")
