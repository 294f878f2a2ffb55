"""The whole job: `kogd complete`, a daemon that it starts, and a real model that cannot infill."""

import ast
import json
import os
import subprocess
import sys
import tempfile

import pytest

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

# A signature, its docstring, and arguments with the result that they should give.
FUNCTIONS = [
    ("add(a, b)", "Return the sum of a and b.", {(2, 3): 5, (-1, 1): 0}),
    ("is_even(n)", "Return True if n is even, otherwise False.", {(4,): True, (7,): False}),
    ("factorial(n)", "Return the factorial of n.", {(0,): 1, (5,): 120}),
    ("reverse_string(text)", "Return the text reversed.", {("abc",): "cba", ("",): ""}),
    ("count_vowels(text)", "Return the number of vowels in the text.", {("banana",): 3, ("rst",): 0}),
    ("is_prime(n)", "Return True if n is a prime number, otherwise False.", {(1,): False, (7,): True, (9,): False}),
    ("gcd(a, b)", "Return the greatest common divisor of a and b.", {(12, 18): 6, (7, 5): 1}),
    ("largest(numbers)", "Return the largest of the numbers.", {((3, 9, 2),): 9, ((-4, -2),): -2}),
]


@pytest.fixture(scope="module")
def kogd(backend):
    with tempfile.TemporaryDirectory() as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("KOGD_")}
        environment |= {"KOGD_HOME": home, "KOGD_MODEL": MODEL, "KOGD_DEVICE": "cpu", "KOGD_BACKEND": backend}

        def run(*arguments):
            command = [sys.executable, "-m", "kogd", *arguments]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

        yield run
        run("stop")


@pytest.mark.parametrize(("signature", "docstring", "examples"), FUNCTIONS, ids=[each[0] for each in FUNCTIONS])
def test_a_documented_function_comes_back_whole_and_runs(kogd, tmp_path, signature, docstring, examples):
    path = tmp_path / "example.py"
    path.write_text(f'def {signature}:\n    """{docstring}"""\n    \n')
    result = kogd("complete", f"{path}:3:5", "--json")
    assert result.returncode == 0, result.stderr
    document = json.loads(result.stdout)["document"]

    (function,) = ast.parse(document).body
    namespace = {}
    exec(document, namespace)
    assert {arguments: namespace[function.name](*arguments) for arguments in examples} == examples, document
