"""The exchange of the handoff listener, where a cache asks another for a key."""

from typing import Final

from proxy.net import failures
from proxy.protocols.http1 import answers
from proxy.protocols.http1.fields import named
from proxy.protocols.http1.purges import is_under
from proxy.worker.exchanges.forward import Forward
from proxy.worker.pools.connections import Reuse

_HANDOFF: Final = named(b"ring-handoff")
_READS_ONLY: Final = answers.failure(
    405, "http_request_denied", "the handoff listener takes GET and HEAD", b"\r\nAllow: GET, HEAD"
)
_NO_PURGES: Final = answers.failure(
    403, "http_request_denied", "the handoff listener takes no purges"
)
_NO_SOURCE: Final = answers.failure(
    503, "destination_unavailable", "Ring-Handoff names no usable node"
)


class Handoff(Forward):
    __slots__ = ()

    def start(self) -> None:
        request = self.request
        if request.method not in (b"GET", b"HEAD") or request.length:
            return self.fail(_READS_ONLY)
        if is_under(request.target, self.config.purge_paths):
            return self.fail(_NO_PURGES)
        field = _HANDOFF.search(request.fields)
        name = field[1].rstrip().decode(errors="replace") if field else ""
        node = self.http.router.nodes.get(name)
        if node is None or not node.usable:
            return self.fail(_NO_SOURCE)
        node.counters.handoffs += 1
        # Our own fields were added on the first pass, and the cache may key on them as they are.
        remover = request.rules.remover
        fields = remover.remove(request.fields) if remover else request.fields
        line = b"%b %b HTTP/1.1" % (request.method, request.target)
        # Instances can differ on which of two caches has been up longer. Were each cache to wait
        # for its own fetch from the other, neither would end. With 2, it does not wait.
        key = self.http.key_of(request, self.client.peer)
        is_usual = self.http.router.is_usual_source(key, name)
        self._head = line + fields + (b"\r\nRing-Fill: 1" if is_usual else b"\r\nRing-Fill: 2")
        self._try(node, Reuse.ALWAYS)

    def check_deadlines(self, now: float) -> None:
        """The cache that asks can go to the origin, and has other clients waiting behind this."""
        if self.upstream is not None and self._asked.is_frozen and not self.status:
            return self._give_up_on_node(failures.FROZEN, retry=False)
        Forward.check_deadlines(self, now)
