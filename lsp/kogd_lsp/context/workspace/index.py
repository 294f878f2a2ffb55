"""The workspace index, kept by a background thread. It lists every file, but parses only those related to open ones."""

import logging
import threading
import time
import traceback
from concurrent.futures import Future
from dataclasses import replace

from kogd_lsp.context.workspace.global_names import GlobalNameFinder
from kogd_lsp.context.workspace.listing import FileListing, Project, allows_other_files
from kogd_lsp.context.workspace.open_file import OpenFile, stamp_of, text_of
from kogd_lsp.context.workspace.recent import RecentText
from kogd_lsp.context.workspace.related import RelatedFinder
from kogd_lsp.context.workspace.resolution import ImportResolver
from kogd_lsp.context.workspace.summary import MAX_FILE_BYTES, Summary, summarize
from kogd_lsp.context.workspace.texts import EditReader, TextFinder
from kogd_lsp.documents import disk
from kogd_lsp.documents.document import Document
from kogd_lsp.documents.edit_history import EditHistory, RecentEdit
from kogd_lsp.languages import language_for
from kogd_lsp.languages.imports import read_imports
from kogd_lsp.privacy.exclusions.access import AccessPolicy, is_too_wide

MAX_ACTIVE_FILES = 6  # the most recently used files, whose related definitions stay in memory
MAX_RECENT_FILES = 32
MAX_CACHED_WEIGHT = 60_000  # about one for each definition
_SLICE_S = 0.0003  # the longest that the thread holds the GIL
_BREAK_S = 0.00005
_REST_S = 0.25  # between passes
_REST_PER_WORK = 10  # so that typing costs the index at most about a tenth of a core
_LISTING_REST_S = 2.0
_TYPING_REST_S = 3.0  # between passes, while the user types in one file and its imports stay the same
_TYPING_REST_PER_WORK, _LONGEST_TYPING_REST_S = 30, 9.0  # for a very long file

_logger = logging.getLogger(__name__)


class WorkspaceIndex:
    """Nothing is watched or polled: editing wakes the thread, which then checks the disk for what has changed."""

    def __init__(self, root: str, access: AccessPolicy) -> None:
        self._root, self._access = root, access
        self._lock = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="kogd index", daemon=True)
        self._is_closed = False
        self.version = 0  # rises whenever an urgent pass has results
        # Guarded by the lock. The dictionaries are ordered with the most recent last.
        self._open: dict[str, OpenFile] = {}
        self._recent: dict[str, None] = {}
        self._history = EditHistory()
        self._due: set[str] = set()
        self._is_urgent = True
        self._waiters: list[Future[None]] = []
        # Used only by the thread.
        self._listing = FileListing()
        self._global_names = GlobalNameFinder(lambda path: text_of(path, None), self._pause)
        self._listing_due_s = self._slice_end_s = 0.0
        self._summaries: dict[str, tuple[object, Summary]] = {}
        self._edit_reader = EditReader(self._pause)
        self._texts = TextFinder(self._listing, self._pause)

    @property
    def credential_fragments(self) -> frozenset[str]:
        """Of the values that have been credentials in an edited file, even if their names have gone since."""
        return self._edit_reader.fragments

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """Does not wait for the thread, which may be stuck on a network disk."""
        with self._lock:
            self._is_closed = True
            self._lock.notify()

    def settled(self) -> Future[None]:
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()  # from now on, a waiter that gives up cannot cancel it
        with self._lock:
            if self._is_closed or not self._thread.is_alive():
                future.set_result(None)
            else:
                self._waiters.append(future)
                self._wake()
        return future

    def open(self, path: str, file: OpenFile) -> None:
        with self._lock:
            self._open.pop(path, None)
            self._open[path] = file
            self._history.visit(path)
            self._wake()

    def place_cell(self, path: str, number: int) -> None:
        with self._lock:
            if (cell := self._open.get(path)) and cell.order != number:
                cell.order = number
                self._wake()

    def forget(self, path: str) -> None:
        with self._lock:
            self._open.pop(path, None)
            self._history.forget(path)
            self._wake()

    def record_edit(self, path: str, document: Document, line: int, *, continues: bool) -> None:
        if document.characters <= MAX_FILE_BYTES:
            with self._lock:
                self._history.record(path, document, line, continues=continues)

    def touch(self, path: str, document: Document | None, *, is_edit: bool) -> OpenFile | None:
        """Marks a file as the one in use."""
        with self._lock:
            self._history.visit(path)
            if is_edit:
                self._recent.pop(path, None)
                self._recent[path] = None
                if len(self._recent) > MAX_RECENT_FILES:
                    del self._recent[next(iter(self._recent))]
            if not self._open or path != next(reversed(self._open)):
                self._wake()
            if (file := self._open.pop(path, None)) is None:
                return None
            self._open[path] = file
            if is_edit or (document and document is not file.document):
                file.document, file.version = document or file.document, object()
            if not self._due:
                self._lock.notify()
            self._due.add(path)
            return file

    def _wake(self) -> None:
        self._is_urgent = True
        self._lock.notify()

    def _run(self) -> None:
        rest_s = typing_rest_end_s = pass_s = 0.0
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._is_urgent or self._is_closed, rest_s)
                self._lock.wait_for(lambda: self._is_urgent or self._is_closed or self._due)
                waiters, self._waiters = self._waiters, []
                is_last, opened = self._is_closed, dict(self._open)
                active = list(reversed(opened))[:MAX_ACTIVE_FILES]
                due = [path for path in active if self._is_urgent or path in self._due]
                others = list(dict.fromkeys([*reversed(self._recent), *reversed(opened)]))
                edits = self._history.with_unfinished()
                is_early = not self._is_urgent and not is_last and time.monotonic() < typing_rest_end_s
                is_urgent, self._due, self._is_urgent = self._is_urgent, set(), False
            started_s = time.thread_time()
            try:
                for path in opened.keys() - active:
                    opened[path].drop_context()
                if is_early and all(self._has_same_imports(opened[path]) for path in due):
                    with self._lock:
                        self._due.update(due)
                elif not is_last:
                    self._pass(opened, due, others, edits, is_thorough=bool(waiters), is_urgent=is_urgent)
                    previous_pass_s, pass_s = pass_s, time.thread_time() - started_s
                    usual_s = min(previous_pass_s, pass_s)  # one that parses new files says little of the next
                    typing_rest_s = min(max(_TYPING_REST_S, _TYPING_REST_PER_WORK * usual_s), _LONGEST_TYPING_REST_S)
                    typing_rest_end_s = time.monotonic() + typing_rest_s
            except Exception as error:  # suggestions go on without other files. The message may hold source text.
                place = traceback.extract_tb(error.__traceback__)[-1]
                _logger.warning("indexing failed with %s at %s:%s", type(error).__name__, place.filename, place.lineno)
                for path in due:
                    opened[path].drop_context()
            rest_s = max(_REST_S, _REST_PER_WORK * min(time.thread_time() - started_s, 0.2))
            for waiter in waiters:
                waiter.set_result(None)
            if is_last:
                return

    def _pass(
        self,
        opened: dict[str, OpenFile],
        due: list[str],
        others: list[str],
        edits: list[RecentEdit],
        *,
        is_thorough: bool,
        is_urgent: bool,
    ) -> None:
        project = Project(self._root, self._access)
        wanting = [path for path in due if self._wants_context(path)]
        for path in set(due).difference(wanting):
            opened[path].drop_context()
        parsed = [path for path in wanting if opened[path].language.grammar]
        unfinished = [path for path in parsed if opened[path].related is None]
        history = self._edit_reader.read(edits, project)  # before any text whose credential has lost its name
        for path in {edit.path for edit in edits}:
            if not self._wants_context(path):  # lifting an exclusion must not release what was deleted under it
                with self._lock:
                    self._history.forget(path)
        self._relate(project, opened, parsed, others)  # before the listing, which takes long in a large project
        self._gather_texts(project, opened, wanting, others, history)
        self.version += is_urgent
        if (is_thorough or time.monotonic() > self._listing_due_s) and not is_too_wide(self._root):
            started_s = time.monotonic()
            has_changed = self._listing.refresh(project, self._pause, lambda: self._is_closed)
            self._listing_due_s = time.monotonic() + max(
                _LISTING_REST_S, _REST_PER_WORK * (time.monotonic() - started_s)
            )
            if has_changed:
                unfinished = parsed
                self._gather_texts(project, opened, wanting, others, history)
        self._relate(project, opened, unfinished, others)
        self.version += is_urgent

    def _gather_texts(
        self, project: Project, opened: dict[str, OpenFile], due: list[str], others: list[str], history: RecentText
    ) -> None:
        for path in due:
            texts = self._texts.beside(path, opened, others, project)
            opened[path].recent = replace(history, texts=texts, cells=self._texts.cells(opened[path], opened, project))

    def _relate(self, project: Project, opened: dict[str, OpenFile], due: list[str], others: list[str]) -> None:
        resolver = ImportResolver(project, self._listing, self._pause)
        finder = RelatedFinder(
            project, resolver, self._global_names, lambda path: self._summary(path, opened.get(path)), self._pause
        )
        for path in due:
            file = opened[path]
            # A cell can use what the cells above it import.
            above = [cell for cell in file.cells_among(opened) if cell.order < file.order]
            lines = [line for each in (*above, file) for line in list(each.document.lines)]
            if not self._is_closed:
                file.related = finder.related(path, file.language, lines, others, file.related)

    def _has_same_imports(self, file: OpenFile) -> bool:
        before, file.imports = file.imports, read_imports(file.language, list(file.document.lines), self._pause)
        return file.imports == before

    def _wants_context(self, path: str) -> bool:
        is_inside = disk.relative(path, self._root) is not None
        return is_inside and not self._is_closed and allows_other_files(path) and not self._access.refusal(path)

    def _summary(self, path: str, file: OpenFile | None) -> Summary:
        stamp = stamp_of(path, file)
        known_stamp, summary = self._summaries.pop(path, (None, Summary()))
        is_stale = stamp is None or stamp != known_stamp
        if is_stale and (fresh := summarize(language_for(path), text_of(path, file), self._pause, path)) != summary:
            summary = fresh
        self._summaries[path] = (stamp, summary)
        if is_stale:
            excess = sum(_weight(each) for _, each in self._summaries.values()) - MAX_CACHED_WEIGHT
            while excess > 0:
                excess -= _weight(self._summaries.pop(next(iter(self._summaries)))[1])
        return summary

    def _pause(self) -> None:
        """Releases the GIL. Otherwise a keystroke would wait Python's 5 ms switch interval after each system call."""
        if time.perf_counter() > self._slice_end_s:
            time.sleep(_BREAK_S)
            self._slice_end_s = time.perf_counter() + _SLICE_S


def _weight(summary: Summary) -> int:
    return 50 + len(summary.definitions) + len(summary.imports) + (len(summary.fingerprint) + len(summary.uses)) // 50
