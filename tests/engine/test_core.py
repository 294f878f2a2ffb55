"""`EngineCore`'s module must serve a core that has no torch."""

import subprocess
import sys

import pytest

import kogd_engine


def test_the_protocol_and_the_errors_import_without_torch():
    program = "import sys; sys.modules['torch'] = None; import kogd.worker, kogd_engine.core; "
    program += "from kogd_engine import EngineError, HealingState"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_unknown_export_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Engines"):
        _ = kogd_engine.Engines
