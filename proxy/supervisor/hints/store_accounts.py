"""The accounts of stores. Each needs only the deletes of its own keys."""

from proxy.supervisor.hints.accounts import Account, Accounts
from proxy.supervisor.state.membership import Member

# The cursor of a store with no stamp while its node's writes go elsewhere, which nothing records.
UNKNOWN = -1


class StampedAccounts(Accounts):
    """A store is known by the id in its stamp, and is wiped if it has missed too much."""

    BEYOND_REPLAY = None

    def _open(self, node: Member, last: Account | None) -> Account:
        return Account(node, node.store_id, f"store {node.store_id}")


class UnstampedAccounts(Accounts):
    """With no stamp to go by, a store is the server at which its node last answered."""

    BEYOND_REPLAY = "writes that the journal does not have"

    def _open(self, node: Member, last: Account | None) -> Account:
        monitor, key = self._health.of(node), f"store {node.store_id}"
        if monitor.endpoint:
            return Account(node, node.store_id, key, f"address {monitor.servers[0]}")
        return Account(node, node.store_id, key, *(last.identities if last else ()))

    def _close(self, account: Account, in_use: set[str], kept: set[str], version: int) -> None:
        super()._close(account, in_use, kept, version)
        left = account.identities - in_use
        is_owed = account.key in left and self.has_hints(account)
        self.journal.set_cursor((account.identities if is_owed else left) - {account.key}, UNKNOWN)
