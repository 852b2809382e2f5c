"""Why something could not be done with a node. Each client protocol has its own way to say so."""

from dataclasses import dataclass
from enum import Enum
from typing import Final


class Cause(Enum):
    """The values are the error types of RFC 9209, which metrics and logs use for every protocol."""

    REFUSED = "connection_refused"
    UNROUTABLE = "destination_ip_unroutable"
    CONNECT_TIMEOUT = "connection_timeout"
    BAD_CERTIFICATE = "tls_certificate_error"
    TLS = "tls_protocol_error"
    TERMINATED = "connection_terminated"
    INCOMPLETE = "http_response_incomplete"
    READ_TIMEOUT = "connection_read_timeout"
    STALLED = "connection_read_timeout: stalled"
    PROTOCOL = "http_protocol_error"
    TOO_LARGE = "http_protocol_error: too large"
    UNAVAILABLE = "destination_unavailable"
    BUSY = "connection_limit_reached"
    NOT_NOW = "proxy_internal_error"
    NO_RESOURCES = "proxy_internal_error: no resources"
    BAD_KEY = "http_request_error"


@dataclass(frozen=True)
class Failure:
    """It may stand in for a store's reply."""

    cause: Cause
    text: str
    lost: bool = False  # The connection has ended with no reply.
    refused: bool = False  # The store has answered, and has not carried the command out.

    @property
    def reason(self) -> str:
        return self.cause.value.partition(":")[0]


class NodeError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.text)
        self.failure = failure


def unfit(text: str) -> NodeError:
    return NodeError(Failure(Cause.UNAVAILABLE, text))


def bad_reply(text: str) -> Failure:
    return Failure(Cause.PROTOCOL, f"bad response from the node: {text}")


def store_error(message: str, cause: Cause = Cause.PROTOCOL) -> Failure:
    return Failure(cause, f"the node says: {message[:200]}", refused=True)


NO_NODE: Final = Failure(Cause.UNAVAILABLE, "no node is available for this key")
NODE_BUSY: Final = Failure(Cause.BUSY, "every connection to the node is in use")
NO_RESOURCES: Final = Failure(Cause.NO_RESOURCES, "the proxy is out of descriptors or ports")
REFUSED: Final = Failure(Cause.REFUSED, "the node refused the connection")
UNROUTABLE: Final = Failure(Cause.UNROUTABLE, "the node's address cannot be reached")
CONNECT_TIMEOUT: Final = Failure(
    Cause.CONNECT_TIMEOUT, "the node did not accept a connection in time"
)
BAD_CERTIFICATE: Final = Failure(Cause.BAD_CERTIFICATE, "the node's certificate is not trusted")
TLS_FAILED: Final = Failure(Cause.TLS, "the TLS handshake with the node failed")
TERMINATED: Final = Failure(Cause.TERMINATED, "the node closed without answering")
INCOMPLETE: Final = Failure(Cause.INCOMPLETE, "the node closed during its response")
READ_TIMEOUT: Final = Failure(Cause.READ_TIMEOUT, "the node did not answer in time")
FROZEN: Final = Failure(Cause.READ_TIMEOUT, "the node has stopped answering")
TOO_MANY_INVALIDATIONS: Final = Failure(Cause.NOT_NOW, "too many invalidations are waiting")
JOURNAL_FAILED: Final = Failure(Cause.NOT_NOW, "the invalidation could not be journaled")
NOT_SHARED: Final = Failure(Cause.NOT_NOW, "the node is away, and etcd cannot be told")
NO_MEMORY: Final = Failure(Cause.NOT_NOW, "too many large values are in transit")
RESTARTED: Final = Failure(Cause.UNAVAILABLE, "the node has restarted, and is being checked")
STALLED: Final = Failure(Cause.STALLED, "the connection to the node has stalled")
BEHIND: Final = Failure(Cause.NOT_NOW, "this instance is not sure of the stores' ring")
RING_CHANGING: Final = Failure(Cause.NOT_NOW, "an instance has yet to take up the new ring")
CONTENDED: Final = Failure(Cause.NOT_NOW, "the key keeps changing; try again")
NO_POOL: Final = Failure(Cause.UNAVAILABLE, "the pool has been removed")
OTHER_ROUTES: Final = Failure(
    Cause.NOT_NOW, "the routes are changing, or differ between instances; send the purge again"
)
NO_ROOM: Final = Failure(Cause.NOT_NOW, "the command has run, but there is no room for its reply")
NO_FAILOVER: Final = Failure(
    Cause.UNAVAILABLE, "a replica of the key is out, and the instances have yet to agree on that"
)
TOO_LARGE_TO_COPY: Final = Failure(
    Cause.TOO_LARGE, "a key takes more memory than store.max_value_bytes", refused=True
)
UNCOPIED: Final = Failure(
    Cause.NOT_NOW, "the replicas have not confirmed the write, so it may not last"
)
SCATTERED: Final = Failure(Cause.BAD_KEY, "the keys are not on one node; give them one hash tag")
