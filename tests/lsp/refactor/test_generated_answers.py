"""Seeded answers, built from real functions and classes, with examples, stubs, namesakes and omissions added.

The answers are built with regular expressions, so that the test does not share a mistake with the scope analysis.
"""

import random
import re
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest

from kogd_lsp.languages import language_for
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.rewrite.draft import Draft

ROUNDS = 12
COMMENTS = ("其余代码保持不变", "остальное без изменений", "le reste ne change pas", "以下同様", "ditto")
SAMPLES = [
    *(Path(sysconfig.get_path("stdlib"), name) for name in ("shlex.py", "cmd.py")),
    *sorted(Path(__file__).with_name("samples").iterdir()),
]


class Forms(NamedTuple):
    comment: str
    call: str
    function: str  # its name, and its body
    variable: str  # its name, and its value
    result: str = "%s(41)"
    nothing: str = ""


BRACED = Forms("//", "%s();", "function %s() {\n  %s\n}", "const %s = %s;")
FORMS = {
    "python": Forms("#", "%s()", "def %s():\n    %s", "%s = %s", nothing="pass"),
    "javascript": BRACED,
    "typescript": BRACED,
    "go": Forms("//", "%s()", "func %s() {\n\t%s\n}", "var %s = %s"),
    "rust": Forms("//", "%s();", "fn %s() {\n    %s\n}", "static %s: u8 = %s;"),
    "c": Forms("//", "%s();", "void %s() {\n  %s\n}", "int %s = %s;"),
    "cpp": Forms("//", "%s();", "void %s() {\n  %s\n}", "int %s = %s;"),
    "java": Forms("//", "%s();", "void %s() {\n  %s\n}", "int %s = %s;"),
    "lua": Forms("--", "%s()", "local function %s()\n  %s\nend", "local %s = %s"),
    "csharp": Forms("//", "%s();", "void %s() {\n  %s\n}", "int %s = %s;"),
    "ruby": Forms("#", "%s()", "def %s()\n  %s\nend", "%s = %s"),
    "php": Forms("//", "%s();", "function %s() {\n  %s\n}", "$%s = %s;"),
    "kotlin": Forms("//", "%s()", "fun %s() {\n  %s\n}", "val %s = %s"),
    "swift": Forms("//", "%s()", "func %s() {\n  %s\n}", "let %s = %s"),
    "scala": Forms("//", "%s()", "def %s() = {\n  %s\n}", "val %s = %s"),
    "shell": Forms("#", "%s", "%s() {\n  %s\n}", "%s=%s", "$(%s 41)", ":"),
    "vue": BRACED,
    "svelte": BRACED,
}


class Sample:
    def __init__(self, path):
        self.text = path.read_text("utf-8")
        self.draft = Draft(language_for(path.name), self.text)
        self.source, self.forms = self.draft.source, FORMS[self.draft.source.language.name]
        self.random = random.Random(path.name)

    def code(self, definition):
        return Block.cut(self.source, definition.start, definition.end).text

    def rows(self, definition, node):
        """Those of a node within the code of a definition."""
        first = self.source.line_number(definition.start)
        return slice(*(self.source.line_number(edge) - first for edge in (node.start_byte, self.source.end_of(node))))

    def statements(self, definition):
        """Those of its body that have their lines to themselves."""
        source, found = self.source, definition.body.named_children if definition.body else []
        found = next((each.named_children for each in found if each.type in ("statement_list", "statements")), found)
        return [
            each
            for each in found
            if not each.is_extra
            and each != source.docstring_of(definition.body)
            and source.starts_line(each.start_byte)
            and source.between(source.end_of(each), source.line_end(source.end_of(each))) in ("", ",", ";")
        ]

    def functions(self):
        found = [each for each in self.source.units() if each.kind == "function" and self.statements(each)]
        return [each for each in found if not each.statement.has_error and each.name.isidentifier()]

    def with_line(self, definition, node, line, replaces):
        lines, rows = self.code(definition).split("\n"), self.rows(definition, node)
        indent = re.match(r"\s*", lines[rows.start])[0]
        lines[rows.start : rows.stop + 1 if replaces else rows.start] = [indent + line]
        return "\n".join(lines)

    def rewritten(self, definition, answer, instruction="add a probe"):
        return self.draft.text([self.draft.rewrite(definition, answer, instruction)])


def noise_for(sample, function):
    """What models put round their code. None of it may reach the file."""
    forms, choose, code = sample.forms, sample.random.choice, sample.code(function)
    body = sample.source.of(function.body)
    variables = re.findall(r"(?m)^\s*(?:(?:let|const|local|int|va[lr]) |\$)(\w+) ?=|^\s+(\w+) :=", body)
    variables = [*filter(None, sum(variables, ())), *re.findall(rf"{function.name}\((\w+)[,:)]", code), "result"]
    called = [
        name
        for name in re.findall(r"(?<=\s)(\w+)\(", body)
        if name not in (function.name, "if", "for", "func", "function")
    ]
    noise = [
        forms.variable % (choose(variables), '"/data/cache"'),
        forms.variable % (choose(variables), forms.result % function.name),
        forms.function % ("main_example", forms.call % function.name),
    ]
    if called:
        noise.append(forms.function % (choose(called), forms.nothing))
    return noise


def check_noise(sample, function):
    forms = sample.forms
    call, helper = forms.call % "probe", forms.function % ("probe", forms.call % "tick")
    if function.statement.parent.type in ("object", "table_constructor"):
        return None
    good = f"{helper}\n\n" + sample.with_line(function, sample.statements(function)[0], call, replaces=False)
    wanted = sample.rewritten(function, good)
    added = {line.strip() for line in (call, *helper.split("\n"), "")}
    before, after = (text.split("\n") for text in (sample.text, wanted))
    assert [each for each in after if each.strip() not in added] == [
        each for each in before if each.strip() not in added
    ]
    assert len(re.findall(r"\bprobe\b", wanted)) == 2
    namesakes = [sample.code(each) for each in sample.source.definitions if each.path == function.path]
    noise = [*noise_for(sample, function), *namesakes]
    parts = sample.random.sample(noise, sample.random.randint(1, len(noise)))
    versions = [each for each in parts if each in namesakes]
    parts = [each for each in parts if each not in namesakes]
    versions.insert(sample.random.randint(0, len(versions)), good.removeprefix(helper))
    parts.insert(sample.random.randint(0, len(parts)), helper)
    parts.insert(sample.random.randint(0, len(parts)), "\n\n".join(versions).strip("\n"))
    try:
        assert sample.rewritten(function, "\n\n".join(parts)) == wanted, "\n\n".join(parts)
    except RefusalError as error:
        return error


def calls_made_once(sample, function):
    code = sample.code(function)
    for statement in sample.statements(function):
        call = r"(\w+) .*" if sample.forms.call == "%s" else r"(?:\w+\.|\$\w+->)*(\w+)\(.*\);?"
        called = re.fullmatch(call, sample.source.of(statement)) if "declaration" not in statement.type else None
        if called and code.count(called[1]) == 1:
            yield statement


def members_of(sample):
    for holder in (each for each in sample.source.definitions if each.kind == "class" and not each.statement.has_error):
        body = holder.body or holder.node.child_by_field_name("type").named_children[0]
        for member in body.named_children:
            text = sample.source.of(member)
            is_member = not member.is_extra and re.match(r"\w", text) and text not in ("public", "private", "pass")
            if (
                is_member
                and sample.source.starts_line(member.start_byte)
                and member.start_point.row > holder.node.start_point.row
            ):
                yield holder, member


@pytest.fixture(scope="module", params=SAMPLES, ids=lambda path: path.name)
def sample(request):
    return Sample(request.param)


def test_a_good_answer_goes_through_and_nothing_round_it_is_written(sample):
    functions = sample.random.choices(sample.functions(), k=ROUNDS)
    refusals = [error for each in functions if (error := check_noise(sample, each))]
    assert len(refusals) <= ROUNDS // 4, refusals


def test_a_comment_in_place_of_a_call_is_refused_and_one_above_it_is_not(sample):
    calls = [(function, each) for function in sample.functions() for each in calls_made_once(sample, function)]
    assert calls
    for function, statement in calls[:ROUNDS]:
        comment = f"{sample.forms.comment} {sample.random.choice(COMMENTS)}"
        assert comment in sample.rewritten(function, sample.with_line(function, statement, comment, replaces=False))
        with pytest.raises(RefusalError):
            sample.rewritten(function, sample.with_line(function, statement, comment, replaces=True))


def test_a_dropped_member_is_refused(sample):
    members = list(members_of(sample))
    assert members or sample.source.language.name in ("lua", "shell")
    for holder, member in sample.random.sample(members, min(len(members), ROUNDS)):
        assert sample.rewritten(holder, sample.code(holder)) == sample.text
        line = sample.random.choice(["", f"{sample.forms.comment} {sample.random.choice(COMMENTS)}"])
        with pytest.raises(RefusalError):
            sample.rewritten(holder, sample.with_line(holder, member, line, replaces=True))
