"""Which servers are trusted as members' addresses change. No address here is ever dialed."""

from types import SimpleNamespace

from config.loading import validate_settings
from proxy.control.invalidation.accounts import Lag
from proxy.control.invalidation.arrears import Arrears
from proxy.control.invalidation.journal import Journal
from proxy.control.membership import Member


class Books:
    """A node is given as the server that it leads to: `X` if that has answered, `x` if not yet,
    and with a `+` while it is joining."""

    def __init__(self, backend="memcached"):
        self.journal = Journal(database=None, limit=100)
        self._settings = validate_settings({"backend": backend})
        self.restart()

    def restart(self):
        journal = self.journal
        journal.cursors = {i: journal.head if s is None else s for i, s in journal.cursors.items()}
        self.arrears = Arrears(self._settings, journal, None, self, lambda: None)

    def of(self, node):
        at = self._leads_to[node.name][0]
        return SimpleNamespace(endpoint=at if at.isupper() else None, servers=[at.upper()])

    def follow(self, **nodes):
        """Return the nodes that are out, with their twins or `behind`; and catch them up."""
        self._leads_to = nodes
        self.arrears.follow(
            Member(name=name, address=f"{name}.test:1", unswept="+" in at)
            for name, at in nodes.items()
        )
        out = {}
        for name, account in self.arrears.accounts.items():
            if account.twin or account.lag is not Lag.CURRENT:
                out[name] = account.twin or "behind"
                if account.endpoint:
                    self.arrears.forgive(account)
        return out


def test_a_store_that_another_node_has_used_meanwhile_is_swept():
    books = Books()
    assert books.follow(a="X", b="Y") == {}
    assert books.follow(a="w", b="X") == {"b": "behind"}
    assert books.follow(a="w", b="Y") == {"b": "behind"}
    assert books.follow(a="X", b="Y") == {"a": "behind"}


def test_a_store_that_is_down_over_a_restart_keeps_its_server_and_its_place():
    books = Books()
    books.follow(y="X")
    books.restart()
    assert books.follow(alias="X+", y="x") == {"alias": "y"}
    books.journal.floor = books.journal.head = 500  # with deletes for other nodes
    assert books.follow(alias="X+", y="X") == {"alias": "y"}


def test_a_store_that_another_instance_swept_as_it_joined_is_not_swept_again():
    books = Books()
    books.follow(a="X", b="Y")
    books.follow(a="X")
    assert [books.follow(a="X", b=at) for at in ("y+", "y", "Y")] == [{}, {}, {}]


def test_a_new_instance_does_not_guess_whose_a_server_is():
    books = Books()
    assert books.follow(a="Z", z="Z") == {"a": "z", "z": "a"}
    assert books.follow(a="X", z="Z") == {}


def test_a_cache_does_not_fall_behind_when_an_alias_of_it_leaves():
    books = Books("http")
    books.follow(a="X", b="X")
    books.follow(b="X")
    books.journal.head = 500
    books.restart()
    assert books.follow(b="X") == {}
