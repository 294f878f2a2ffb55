"""CUDA graphs of the whole model, one for each of a few token counts. They do all prefill on a GPU."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from kogd_engine._backends import Row
from kogd_engine._backends.graph_operations import PrefillOperations, StepOperations
from kogd_engine._config import ModelConfig
from kogd_engine._family import run_head, run_layers
from kogd_engine._model import Model
from kogd_engine._prefix_cache import TokenIds
from kogd_engine._progress import Progress
from kogd_kernels.transfer import upload
from kogd_kernels.triton_kernels.attention import Run

PREFILL_TOKEN_COUNTS = (16, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048)

# One buffer holds a run's extent, ids and pages, so that one copy sets them all. Each part starts on 16 bytes.
_IDS_START = 4
_PAGES_START = _IDS_START + PREFILL_TOKEN_COUNTS[-1]


def chunk_tokens_for(config: ModelConfig) -> int:
    """A chunk reads every expert once, so experts want long ones. Lanes multiply the activations' memory."""
    return min(2048 if config.experts else 512 if config.lanes else 1024, PREFILL_TOKEN_COUNTS[-1])


class Graphs:
    def __init__(self, model: Model, progress: Progress, *, decodes: bool) -> None:
        self._model = model
        self._inputs = torch.zeros(_PAGES_START + model.context_pages, dtype=torch.int32, device=model.device)
        self._logits = torch.empty(0)
        self.chunk_tokens = chunk_tokens_for(model.config)
        # The largest first: the others reuse its memory.
        counts = [count for count in reversed(PREFILL_TOKEN_COUNTS) if count <= self.chunk_tokens] + [1] * decodes
        self._replays: dict[int, Callable[[], None]] = {}
        self._pool: tuple[int, int] | None = None
        for done, count in enumerate(counts):
            progress("compile", done, len(counts))
            self._replays[count] = self._capture(count)
        progress("compile", len(counts), len(counts))

    def prefill(self, rows: Sequence[Row], passes: int) -> None:
        """Queues the rows' ids. If passes follow, the first of them feeds the last id.

        That way a prompt's last token takes the same path whether or not the rest was cached, and asking again
        gives the same tokens.
        """
        for row in rows:
            if len(ids := row.ids[:-1] if passes else row.ids):
                self._feed(
                    min(count for count in PREFILL_TOKEN_COUNTS if count >= len(ids)), ids, row.position, row.pages
                )
        if not passes and self._model.kv.is_cuda:
            torch.cuda.current_stream().synchronize()  # A chunk that was only queued could not be cancelled.

    def step(self, pages: Sequence[int], token: int, position: int) -> torch.Tensor:
        """The logits that follow one token. The next step overwrites them."""
        self._feed(1, np.array([token], dtype=np.int32), position, pages)
        return self._logits

    def _feed(self, count: int, ids: TokenIds, position: int, pages: Sequence[int]) -> None:
        inputs = np.zeros(_PAGES_START + len(pages), dtype=np.int32)
        inputs[:2], inputs[_IDS_START : _IDS_START + len(ids)], inputs[_PAGES_START:] = (position, len(ids)), ids, pages
        upload(torch.from_numpy(inputs), self._model.device, self._inputs[: len(inputs)])
        self._replays[count]()

    def _capture(self, count: int) -> Callable[[], None]:
        self._compute(count)  # Compiles the kernels. The extent is still empty, so no page is written.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool):  # type: ignore[arg-type]
            self._compute(count)
        self._pool = graph.pool()
        graph.replay()  # The first replay uploads the graph, and a user should not wait for that.
        return graph.replay

    def _compute(self, count: int) -> None:
        model, ids = self._model, self._inputs[_IDS_START : _IDS_START + count]
        run = Run(self._inputs[:2], self._inputs[_PAGES_START:])
        if count > 1:
            run_layers(PrefillOperations(model, ids, run), model.config, model.weights)
        else:
            step = StepOperations(model, ids, run)
            self._logits = run_head(step, model.config, model.weights, run_layers(step, model.config, model.weights))[0]
