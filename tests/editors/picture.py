"""Photographs a real suggestion for the README: `python -m tests.editors.picture [--model M]`."""

import argparse
import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.daemon.harness import ROOT
from tests.editors.harness import REFACTOR_MODEL, EditorDaemon
from tests.editors.vscode import VSCode, browser_page, build_extension, serving_editor

PROGRAMS = ("code-server", "chromium", "npm")
WIDTH_PIXELS, MARGIN_PIXELS = 760, 14
COLOUR_COUNT = 128  # text needs few, and the file is a third of the size
LOOK = {
    "breadcrumbs.enabled": False,
    "editor.inlineSuggest.showToolbar": "never",
    "editor.inlineSuggest.syntaxHighlightingEnabled": False,  # all grey, so that it is plain which text is suggested
    "editor.overviewRulerBorder": False,
    "editor.scrollbar.vertical": "hidden",
    "editor.scrollbar.verticalScrollbarSize": 0,
    "workbench.activityBar.location": "hidden",
    "workbench.colorTheme": "Dark Modern",
}


def photograph(editor):
    editor.open("primes.py", (ROOT / "examples" / "primes.py").read_text() + "    ‸")
    expect(editor.status).to_have_text(re.compile(r"kogd\s*$"))
    editor.press("Alt+Backslash")
    print(editor.wait_until(editor.ghost, bool))
    group = editor.page.locator(".editor-group-container").bounding_box()
    last_line = editor.page.locator(".suggest-preview-text .view-line").last.bounding_box()
    height = last_line["y"] + last_line["height"] + MARGIN_PIXELS - group["y"]
    return editor.page.screenshot(clip=group | {"height": height})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=REFACTOR_MODEL)
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "suggestion.png")
    options = parser.parse_args()
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        parser.error(f"needs `{missing[0]}` on PATH: see docs/internals/development.md")
    code_server, chromium, npm = map(shutil.which, PROGRAMS)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (folder / "workspace").mkdir()
        daemon = stack.enter_context(contextlib.closing(EditorDaemon(folder, options.model)))
        daemon.serve()
        environment = daemon.editor_environment(folder)
        address = stack.enter_context(serving_editor(code_server, build_extension(npm), folder, environment, LOOK))
        viewport = {"width": WIDTH_PIXELS, "height": 640}
        page = stack.enter_context(browser_page(chromium, viewport=viewport, device_scale_factor=2))
        picture = Image.open(io.BytesIO(photograph(VSCode(page, address, folder))))
    picture.convert("RGB").quantize(COLOUR_COUNT).save(options.output, optimize=True)


if __name__ == "__main__":
    main()
