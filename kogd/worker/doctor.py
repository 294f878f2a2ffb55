"""`python -m kogd.worker.doctor FLAGS`, run only by `kogd doctor`. FLAGS is a JSON object of that command's flags."""

import json
import sys

from kogd.errors import one_line
from kogd.processes import exit_with_parent
from kogd.settings import load_settings


def _main() -> None:
    try:
        from kogd.worker.checks import Doctor  # imports torch, which can fail

        doctor = Doctor(load_settings(json.loads(sys.argv[1])))
        doctor.examine()
    except Exception as error:
        sys.exit(f"kogd: the checks cannot run ({one_line(error)}); reinstall kogd with the [engine] extra")
    if doctor.failed:
        sys.exit(f"kogd: the doctor found a fault in: {', '.join(doctor.failed)}; each FAIL line says what to do")


if __name__ == "__main__":
    exit_with_parent()
    _main()
