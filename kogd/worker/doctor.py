"""`python -m kogd.worker.doctor FLAGS [model]`, run only by `kogd doctor`. FLAGS is a JSON object of its flags."""

import contextlib
import json
import sys

from kogd.config.settings import load_settings
from kogd.doctor.findings import Finding, print_finding
from kogd.errors import INSTALL_ENGINE, one_line
from kogd.processes import exit_with_parent


def _main() -> None:
    try:
        from kogd.worker.checks import Doctor  # imports torch, which can fail
        from kogd.worker.gpu_check import check_gpu
    except Exception as error:
        print_finding("engine", Finding("FAIL", f"it cannot be imported ({one_line(error)}); {INSTALL_ENGINE}"))
        return
    doctor = Doctor(settings := load_settings(json.loads(sys.argv[1])))
    doctor.run("gpu", lambda: check_gpu(settings))
    if sys.argv[2:]:
        with contextlib.closing(doctor):
            doctor.examine()


if __name__ == "__main__":
    exit_with_parent()
    _main()
