"""What a check prints reaches the model without credentials, and without the text of excluded files."""

import sys

import pytest

from kogd_lsp.refactor.feedback import screening
from tests.lsp.refactor.harness import fenced

TARGET = """import os

PASSWORD = (
    "open sesame"
)


def f():
    return 1
"""
FILES = {
    "a.py": TARGET,
    ".gitignore": ".env\n",
    ".kogd.toml": 'exclude = ["private/"]',
    ".env": "DB_HOST=vault.internal\nAPI_TOKEN=Zq8vN3kLp0Xw7RtY5uBm2HcD\nDEBUG=true\n",
    "private/pricing.py": (
        'import os\n\ndef margin(cost):\n    discount = cost * acme_rebate\n    raise ValueError("Acme Holdings")\n'
    ),
    "private/plan.md": "We shall buy the whole of Initech before the spring, and tell nobody of it.\n",
    "settings.py": 'SECRET_KEY = "plain words"\n',
}


@pytest.fixture
def told(refactor, project, model):
    """What the model is told of a check that prints this, at the start and after a change."""
    (project / ".git").mkdir()
    (project / "private").mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text)

    def run(command):
        model.says = lambda code: code.replace("1", "22" * len(model.chats))
        check = f"echo first line; {command}; echo last line; false"
        refactor("a.py::f", "x", "--write", "--check", check, "--retries", 1)
        assert len(model.chats) == 2
        return "\n".join(chat.turns[-1]["content"].partition("check")[2] for chat in model.chats)

    return run


@pytest.mark.parametrize(
    ("command", "hidden"),
    [
        ("cat .env", ["vault", "Zq8v", "DEBUG"]),
        ("echo 'cannot reach vault.internal'", ["vault"]),
        ("echo \"assert 'Zq8vN3kLp0...uBm2HcD' == ''\"", ["Zq8v"]),
        ("cat -n private/*", ["margin", "rebate", "Acme", "Initech"]),
        ("echo 'expected: the whole of Initech before the'", ["Initech"]),
        ("echo 'private/pricing.py:4:5: `zed` is unused'", ["zed", "pricing"]),
        ("printf 'E1 `zed` is unused\\n --> private/pricing.py:4:5\\n'", ["zed", "pricing"]),
        (f"{sys.executable} -BSc 'import private.pricing as p; p.acme_rebate = 1; p.margin(1)' 2>&1", ["Acme"]),
        ("echo \"a.py:9:1: 'open sesame' is no number\"", ["sesame"]),
        ("echo 'a.py:4:1: odd'", ["sesame"]),
        ("echo 'settings.py:1: got plain words'", ["plain words"]),
        ("echo 'token=ghp_abcdefghijklmnopqrstuvwxyz0123456789'", ["ghp_"]),
    ],
)
def test_what_is_withheld(told, command, hidden):
    text = told(command)
    assert text.count("fails with") == 2
    assert [word for word in hidden if word in text] == []


def test_ordinary_output_stays_readable(told):
    lines = ["    import os", "E   assert 22 == 2 is true", "FAILED test_a.py::test_f - AssertionError: 1 failed"]
    text = told("; ".join(f"echo '{line}'" for line in lines))
    assert text.count("\n".join(["first line", *lines, "last line"])) == 2


def test_with_too_much_excluded_text_to_compare_only_the_exit_status_is_sent(told, monkeypatch):
    monkeypatch.setattr(screening, "MAX_COMPARED_BYTES", 100)
    text = told("true")
    assert "line" not in text and text.count("(exit status 1)") == 2


def test_a_credential_from_the_output_is_never_written_into_the_code(refactor, project, model):
    (project / "a.py").write_text(TARGET)
    model.says = fenced('def f():\n    return "MASKED_SECRET"')
    result = refactor("a.py::f", "x", "--check", "echo password=hunter2hunter2; false", "--retries", 0)
    assert "password=MASKED_SECRET" in model.chats[0].turns[1]["content"]
    assert not result.diff and "masked credential" in result.said
