"""Picks what to use from an answer that also quotes the old code, shows examples, or comes in several parts."""

import re
from dataclasses import dataclass, replace

from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.identifiers import SELF, tokens
from kogd_lsp.refactor.rewrite import answer_parser
from kogd_lsp.refactor.rewrite.answer_stream import ModelAnswer
from kogd_lsp.refactor.source import Definition, Source


@dataclass(frozen=True)
class SelectedCode:
    code: str = ""
    holds_rewrite: bool = False
    may_go_on: bool = True  # the rest of the answer may still bring something that the code needs


def select_lines(answer: ModelAnswer, original: str) -> SelectedCode:
    """Selects the code for a rewrite of some lines, which need not parse."""
    if changed := _changed_blocks(answer, original):
        return SelectedCode(changed[0], holds_rewrite=True, may_go_on=False)
    if answer.blocks:
        return SelectedCode(answer.blocks[0])
    # Nothing but its likeness to the original tells such code from an apology, or from a command to run.
    words = set(re.findall(r"\w+", original))
    doubtful = answer.asides or answer.bare[:1]
    alike = (each for each in doubtful if 2 * len(words.intersection(re.findall(r"\w+", each))) >= len(words) > 0)
    return SelectedCode(next(alike, ""))


@dataclass(frozen=True)
class BlockSelector:
    old: Definition
    instruction: str

    def __call__(self, answer: ModelAnswer, original: str) -> SelectedCode:
        if answer.blocks and not any(map(str.strip, answer.blocks)):
            return SelectedCode()
        blocks = _changed_blocks(answer, original)
        if versions := [rank for rank, block in enumerate(blocks) if self._rewritten_in(block)]:
            first, *later = (
                self._with_additions(blocks[:rank], blocks[rank], blocks[rank + 1 :], original) for rank in versions[:2]
            )
            # A second version may be the complete one. After it a model only repeats itself.
            return replace(min(first, *later, key=lambda each: each.may_go_on), may_go_on=False) if later else first
        if original in answer.blocks and not any(map(self._defines, blocks)):
            return SelectedCode(original)
        if bare := next(filter(self._rewritten_in, (*answer.asides, *answer.bare)), None):
            return SelectedCode(bare)
        # It may have a new name that the instruction does not give.
        return SelectedCode("\n\n".join(filter(self._defines, blocks)) or "\n\n".join(blocks) or answer.bare[0])

    def _with_additions(self, before: list[str], main: str, after: list[str], original: str) -> SelectedCode:
        missing = self._missing_names(main)

        def is_wanted(block: str, is_before: bool) -> bool:
            if any(" ".join(tokens(block)) in " ".join(tokens(each)) for each in (original, main)):
                return False  # a quotation
            if self._rewritten_in(block):
                return False  # another version
            if missing.intersection(tokens(block)):
                return True
            parsed = self._parse(block)
            has_only_imports = parsed is not None and not any(answer_parser.pieces(parsed, parsed.root))
            return has_only_imports or (is_before and self._defines(block))

        code = "\n\n".join(each for each in before if is_wanted(each, True)) + "\n\n" + main
        for block in after:
            if is_wanted(block, False):
                code += "\n\n" + block
                missing |= self._missing_names(block)
        code = code.lstrip("\n")
        return SelectedCode(code, holds_rewrite=True, may_go_on=bool(missing and self._missing_names(code)))

    def _missing_names(self, code: str) -> set[str]:
        """Names that the code refers to, and that neither it nor the file binds."""
        source = self.old.source
        new = {each for each in tokens(code) if each.isidentifier()} - source.words - source.rules.builtins
        if not new or (parsed := self._parse(code)) is None:
            return set()
        end = len(parsed.text)
        references = (each for each in parsed.scopes.references(0, end) if each.owner in (None, *SELF))
        used = {
            each.name for each in references if parsed.of(each.node) == each.name and not parsed.scopes.resolve(each)
        }
        members = {each.name for each in parsed.scopes.bindings(0, end) if each.scope.holds_members}
        fields = set(map(parsed.of, parsed.captured("field.assigned", 0, end)))
        return (new & used) - members - fields - {each.name for each in parsed.definitions}

    def _rewritten_in(self, code: str) -> bool:
        names = (self.old.name, answer_parser.new_name(self.instruction))
        parsed = self._parse(code) if any(name and name in code for name in (*names, "export default")) else None
        return parsed is not None and any(each.name in names for each in parsed.definitions)

    def _defines(self, code: str) -> bool:
        parsed = self._parse(code)
        return parsed is not None and bool(parsed.definitions or parsed.all_of("import"))

    def _parse(self, code: str) -> Source | None:
        try:
            return answer_parser.parse_rewrite(self.old, code)
        except RefusalError:
            return None


def _changed_blocks(answer: ModelAnswer, original: str) -> list[str]:
    """Leaves out a copy of the original code in an answer with prose, where it is probably a quotation."""
    return [each for each in answer.blocks if each != original or not answer.has_prose]
