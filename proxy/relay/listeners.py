"""Which exchange each listener opens for each method. The parser admits only a few dozen."""

from collections import defaultdict

from proxy.relay.downstream import Exchanges
from proxy.relay.forward import Forward
from proxy.relay.handoff import Handoff
from proxy.relay.purge import Purge
from proxy.relay.store_read import Read
from proxy.relay.store_write import Write

HTTP: Exchanges = defaultdict(lambda: Forward, {b"PURGE": Purge, b"BAN": Purge})
STORE: Exchanges = defaultdict(lambda: Write, {b"GET": Read, b"HEAD": Read})
HANDOFF: Exchanges = defaultdict(lambda: Handoff)
