"""The entry point, apart from the rest so that signals during the imports are handled too."""

import contextlib
import errno
import gc
import os
import signal
import sys

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def main() -> None:
    # Or else importing numpy starts a thread for each CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] == ["serve"]:
        # They wait for their handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP, signal.SIGUSR2])
    gc.disable()  # The imports leave nothing to collect. Commands that last enable it again.
    try:
        from proxy.cli.main import app

        app(prog_name="ringproxy")
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        with contextlib.suppress(OSError):
            sys.stdout.close()  # Or else Python tries the write again as it exits.
        sys.exit(f"ringproxy: cannot write: {error.strerror}")
    finally:
        gc.freeze()  # or else Python goes through it all as it exits
