"""Light traffic for the dashboards to show. It stops by itself."""

import argparse
import http.client
import itertools
import random
import time
from collections import Counter

PAGES = range(1, 2001)
# Some pages are more popular than others, but none so much that it unbalances the nodes.
POPULARITY = list(itertools.accumulate(page**-0.6 for page in PAGES))


def visit(connection: http.client.HTTPConnection) -> str:
    """Fetch a page, and return the status or the kind of failure."""
    (page,) = random.choices(PAGES, cum_weights=POPULARITY)
    try:
        connection.request("GET", f"/products/{page}")
        response = connection.getresponse()
        response.read()
    except (OSError, http.client.HTTPException) as error:
        connection.close()  # The next request connects again.
        return type(error).__name__
    return str(response.status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="the proxy's host:port")
    parser.add_argument("--rate", type=float, required=True, help="requests a second, at most")
    parser.add_argument("--seconds", type=float, required=True)
    options = parser.parse_args()

    connection = http.client.HTTPConnection(options.address, timeout=5)
    outcomes: Counter[str] = Counter()
    end = time.monotonic() + options.seconds
    while (started := time.monotonic()) < end:
        outcomes[visit(connection)] += 1
        time.sleep(max(0, started + 1 / options.rate - time.monotonic()))
    for outcome, count in outcomes.most_common():
        print(f"{outcome}: {count}")


if __name__ == "__main__":
    main()
