"""What the `.vsix` holds besides the code."""

import json
import zipfile

from tests.editors.vscode import EXTENSION, build_extension


def test_it_carries_our_licence_and_those_of_the_bundled_libraries(require_program):
    with zipfile.ZipFile(build_extension(require_program("npm"))) as package:
        assert "Apache License" in package.read("extension/dist/LICENSE.txt").decode()
        notices = package.read("extension/dist/ThirdPartyNotices.txt").decode().split("===== ")[1:]
    direct = json.loads((EXTENSION / "package.json").read_text(encoding="utf-8"))["dependencies"]
    assert {notice.split()[0] for notice in notices} >= {*direct, "vscode-jsonrpc", "brace-expansion"}
    assert all("Copyright" in notice or "License" in notice for notice in notices)
