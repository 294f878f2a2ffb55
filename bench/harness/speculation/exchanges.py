"""The prompt that kogd builds for each case, and the ids that answer it. No daemon is needed to know them."""

import contextlib
import difflib
import json
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec

from bench.harness import BenchmarkError
from bench.harness.speculation.cases import SpeculationCase
from kogd.prompts.builder import PromptBuilder, load_prompts
from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import Chat, Complete, Finished, Welcome
from kogd_lsp.completion.file_completion import complete_position, read_position
from kogd_lsp.languages.python import PYTHON
from kogd_lsp.preferences import Preferences
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.proposal import Proposal
from kogd_lsp.refactor.batch import BatchRefactor, Verdict
from kogd_lsp.refactor.rewrite.model import Model
from kogd_lsp.refactor.rewrite.prompt import PromptContext
from kogd_lsp.refactor.targets import Target, select

INSTRUCTION = "Bring it up to date for the next release."
_LEAST_COPIED_RUN_TOKENS = 3  # shorter runs match by chance


@dataclass(frozen=True)
class Exchange:
    case: SpeculationCase
    file: Path
    prompt_ids: list[int]
    answer_ids: list[int]  # the last is a stop id

    @property
    def copied_tokens(self) -> int:
        """How many of the answer's tokens a diff finds in the prompt. It does not depend on the proposer."""
        runs = difflib.SequenceMatcher(None, self.prompt_ids, self.answer_ids, autojunk=False).get_matching_blocks()
        return sum(run.size for run in runs if run.size >= _LEAST_COPIED_RUN_TOKENS)


def prompts_of(model_folder: Path) -> PromptBuilder:
    """It builds prompts as a daemon that serves the folder will."""
    config = json.loads((model_folder / "config.json").read_bytes())
    return load_prompts(model_folder, config["vocab_size"], config["max_position_embeddings"], "raw")


def write_files(cases: Sequence[SpeculationCase], folder: Path) -> list[Path]:
    """Each is alone in its folder, so that no case is context for another."""
    files = [folder / str(number) / Path(case.path).name for number, case in enumerate(cases)]
    for case, file in zip(cases, files, strict=True):
        file.parent.mkdir(parents=True)
        file.write_bytes(case.text.encode())
    return files


async def rewrite_exchange(case: SpeculationCase, file: Path, prompts: PromptBuilder, welcome: Welcome) -> Exchange:
    client = _RecordingClient(welcome)
    selection = select([Target(file, line=case.line)], "", Preferences())
    async with Model(cast(DaemonClient, client)) as model:
        await BatchRefactor(model, selection, INSTRUCTION, _AcceptEveryChange(), Proposal()).run()
    return _exchange(case, file, prompts, client.requests, PromptContext(file.name, PYTHON).fenced(case.answer))


async def body_exchange(case: SpeculationCase, file: Path, prompts: PromptBuilder, welcome: Welcome) -> Exchange:
    client = _RecordingClient(welcome)
    await complete_body(case, file, cast(DaemonClient, client))
    return _exchange(case, file, prompts, client.requests, case.answer + "\n")


async def complete_body(case: SpeculationCase, file: Path, client: DaemonClient) -> str:
    """What `kogd complete` does, without the start of a process."""
    column = len(case.text.split("\n")[case.line - 1]) + 1
    position = read_position(file, case.line, column, Preferences())
    return (await complete_position(position, lambda: contextlib.nullcontext(client))).text


def _exchange(
    case: SpeculationCase, file: Path, prompts: PromptBuilder, requests: list[Chat | Complete], text: str
) -> Exchange:
    if len(requests) != 1:
        raise BenchmarkError(f"{case.name} made {len(requests)} requests, not one; is the model's context too short?")
    prompt = prompts.build(requests[0])
    answer_ids = prompts.tokenizer.encode([prompt.healing.cut_bytes.decode() + text]).tolist()
    return Exchange(case, file, prompt.ids.tolist(), [*answer_ids, prompt.stop_ids[0]][: requests[0].max_tokens])


class _RecordingClient:
    """Stands in for a `DaemonClient`, and only records the requests."""

    def __init__(self, welcome: Welcome) -> None:
        self._welcome = welcome
        self.requests: list[Chat | Complete] = []

    async def hello(self, **options: Any) -> Welcome:
        return self._welcome

    async def complete(self, request: Chat | Complete, **options: Any) -> AsyncGenerator[Finished, None]:
        self.requests.append(request)
        counts = dict.fromkeys(("prompt_tokens", "cached_tokens", "output_tokens", "first_token_ms", "decode_ms"), 0)
        yield msgspec.convert({"id": 0, "reason": "stop", **counts}, Finished)


class _AcceptEveryChange:
    asks = False

    def begin(self, label: str) -> None:
        pass

    def decide(self, label: str, change: FileChange) -> Verdict:
        return "yes"
