"""The form of the event log, which every process writes to standard error."""

import logging
import time


def start_logging() -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s",
        datefmt="%Y-%m-%dT%H:%M:%S",
    )
    # uvloop says this of every write to a TLS client that has left.
    logging.getLogger("asyncio").addFilter(lambda line: line.msg != "SSL connection is closed")
