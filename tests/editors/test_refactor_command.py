"""`kogd refactor` with a real model, on the daemon that the editors' tests have loaded anyway."""

import runpy

from tests.daemon.harness import finish
from tests.lsp.refactor.harness import git, start_command

SHAPES = """import math


class Circle:
    def area(self, radius):
        return math.pi * radius * radius


def calc(width, height):
    return width * height


SQUARE = calc(2, 2)
"""


def refactor(daemon, folder, *arguments):
    result = finish(start_command(folder, *arguments, env=daemon.environment))
    assert result.returncode == 0, result.stderr
    return result


def test_a_rename_from_command_to_diff(daemon, tmp_path):
    path = tmp_path / "shapes.py"
    path.write_bytes(SHAPES.replace("\n", "\r\n").encode())
    preview = refactor(daemon, tmp_path, "shapes.py::calc", "Rename the function to rectangle_area.")
    git(tmp_path, "apply", data=preview.stdout)
    assert path.read_bytes() == SHAPES.replace("calc", "rectangle_area").replace("\n", "\r\n").encode()


def test_a_method_is_rewritten_while_the_other_model_completes(daemon, tmp_path):
    path = tmp_path / "shapes.py"
    path.write_text(SHAPES)
    refactor(daemon, tmp_path, "shapes.py::Circle.area", "Rename the parameter radius to r.", "--write")
    assert runpy.run_path(str(path))["Circle"]().area(r=1) > 3.14
    assert daemon.complete(prefix=("import os\n",), typed="imp")[0].startswith("ort ")
    assert {worker.purpose: worker.state for worker in daemon.report().workers} == {
        "complete": "ready",
        "refactor": "ready",
    }
