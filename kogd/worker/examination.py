"""What the doctor's checks of a model share on every core. Each prints its line as it ends, so a crash loses none."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping

from kogd.config.settings import Settings
from kogd.display import ProgressBar
from kogd.doctor.findings import Finding, print_finding
from kogd.errors import KogdError, one_line
from kogd.prompts.builder import PromptBuilder, load_prompts
from kogd.providers.local.ranks import unwatched_followers
from kogd.worker.loading import load_engine
from kogd_comm.wire.worker_messages import Loaded
from kogd_engine import EngineError, MemoryTakenError
from kogd_engine.core import EngineCore


class Examination(abc.ABC):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.failed: list[str] = []
        self._held = contextlib.ExitStack()

    def close(self) -> None:
        self._held.close()

    @abc.abstractmethod
    def examine(self) -> None:
        """Runs all the checks of the model."""

    @abc.abstractmethod
    def recommend_edit_model(self) -> Finding: ...

    def run_groups(self, groups: Iterable[Mapping[str, Callable[[], Finding]]]) -> bool:
        """Returns whether the last group was run."""
        blocker = None
        for group in groups:
            blocker = self.failed[0] if self.failed else None  # each group needs all that came before it
            for name, check in group.items():
                if blocker:
                    print_finding(name, Finding("skip", f"needs the {blocker} check to pass"))
                else:
                    self.run(name, check)
        return not blocker

    def run(self, name: str, check: Callable[[], Finding], *, is_needed: bool = True) -> None:
        """The checks that follow are skipped if one that `is_needed` fails."""
        try:
            finding = check()
        except MemoryTakenError as error:
            finding = Finding("FAIL", f"{error} If kogd's own daemon holds it, run `kogd stop` first.")
        except (EngineError, KogdError) as error:
            finding = Finding("FAIL", str(error))
        except Exception as error:
            finding = Finding("FAIL", f"unexpected {one_line(error)}; please report it")
        print_finding(name, finding)
        if finding.outcome == "FAIL" and is_needed:
            self.failed.append(name)

    @functools.cached_property
    def _loaded(self) -> tuple[EngineCore, Loaded]:
        command = self._held.enter_context(unwatched_followers(self._settings))
        with contextlib.closing(ProgressBar()) as bar:
            return load_engine(command, bar.show)

    @functools.cached_property
    def _prompts(self) -> PromptBuilder:
        engine = self._loaded[0].info
        return load_prompts(engine.folder, engine.vocabulary_size, engine.context_tokens, self._settings.infill)

    def _load(self) -> Finding:
        engine, loaded = self._loaded[0].info, self._loaded[1]
        weights = f" with {engine.quantization} weights" if engine.quantization else ""
        place = engine.device if self._settings.tp == 1 else f"{engine.device} (rank 0 of {self._settings.tp})"
        return Finding(
            "ok",
            f"{loaded.model} on {place}, {engine.dtype}{weights}, {engine.context_tokens:,} tokens of context; "
            f"back end {engine.backend} ({engine.backend_reason})",
        )

    def _prompt_format(self) -> Finding:
        form = self._prompts.format
        if not form.infills:
            return Finding("ok", f"{form.title}, with the definitions below moved up")
        return Finding("ok", f"{form.title}, with other files" if form.repository else form.title)
