"""`python -m kogd.daemon [SLOT [standby]]`: the daemon that a client starts.

It closes stdout once it listens, after writing the reason there if it cannot. Its stderr is the log file.
"""

import asyncio
import logging
import os
import sys

from kogd.config import paths
from kogd.config.settings import for_automatic_daemon, for_standby, load_settings
from kogd.errors import INSTALL_ENGINE, KogdError, describe_os_error, log_failure, one_line


async def _run() -> None:
    from kogd.daemon.server import Daemon  # after the fork, because libraries may start threads

    slot = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    settings = for_automatic_daemon(load_settings(), slot)
    daemon = Daemon(for_standby(settings) if "standby" in sys.argv[2:] else settings, automatic=True)
    await daemon.run(on_open=_detach)


def _detach() -> None:
    os.chdir(paths.log_file().parent)  # the client's folder may be deleted or unmounted long before we exit
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def _main() -> None:
    # The fork takes us out of the editor's process tree, which some editors kill when they close.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        asyncio.run(_run())
    except KogdError as error:
        print(error)
    except OSError as error:
        print(describe_os_error(error))
    except Exception as error:
        log_failure(error)
        print(f"the daemon could not start ({one_line(error)}); {INSTALL_ENGINE}")


if __name__ == "__main__":
    _main()
