"""Reloads and upgrades, one at a time, whether a signal or the admin API asks for them."""

import asyncio
import logging
from collections.abc import Callable

from config.loading import ConfigError
from config.settings import Settings
from proxy.supervisor import systemd
from proxy.supervisor.errors import Conflict, Invalid, OutcomeUnknown, StartError, Unavailable
from proxy.supervisor.reload import Reloaded, reload
from proxy.supervisor.supervisor import Supervisor
from proxy.supervisor.tasks import together
from proxy.supervisor.upgrade import Installed, Successor, ask_installed

log = logging.getLogger(__name__)


class Control:
    """Each logs its outcome, and raises a Refusal if it has failed."""

    def __init__(
        self,
        supervisor: Supervisor,
        read_settings: Callable[[], Settings],
        installed: Installed | None,
    ) -> None:
        self.supervisor = supervisor
        self.has_reloaded = True  # unless the last attempt has failed
        self.must_hand_over = asyncio.Event()
        self.successor: Successor | None = None  # from then on
        self.lock = asyncio.Lock()
        self._read_settings = read_settings
        self._installed = installed

    async def reload(self) -> Reloaded:
        """The access log is reopened whatever the outcome."""
        async with self.lock:
            if self.supervisor.access_log:
                self.supervisor.access_log.reopen()
            self._refuse_if_ending("reload")
            systemd.notify("RELOADING")
            try:
                result = await reload(self.supervisor, await asyncio.to_thread(self._read_settings))
            except (ConfigError, StartError) as error:
                self.has_reloaded = False
                raise _refusal("reload", error) from None
            except OutcomeUnknown as error:
                self.has_reloaded = False
                log.error("reload: done in part: %s", error)
                raise
            finally:
                systemd.notify("READY")
            self.has_reloaded = True
            for warning in result.warnings:
                log.warning("reload: %s", warning)
            log.info("reload: done; changed: %s", ", ".join(result.changed) or "no setting")
            return result

    async def upgrade(self) -> str:
        """Check the installed release, and return it. Whoever runs the proxy then hands over."""
        if self._installed is None:
            raise Conflict("only `ringproxy serve` can be upgraded")
        async with self.lock:
            self._refuse_if_ending("upgrade")
            await together(pool.prepare_handover() for pool in self.supervisor.pools.all)
            try:
                self.successor = successor = await ask_installed(self.supervisor, self._installed)
            except StartError as error:
                raise _refusal("upgrade", error) from None
            log.info("upgrade: handing over to %s", successor.release)
            self.must_hand_over.set()
            return successor.release

    def _refuse_if_ending(self, action: str) -> None:
        if self.supervisor.is_stopping or self.must_hand_over.is_set():
            why = "shutting down" if self.supervisor.is_stopping else "being upgraded"
            log.warning("%s: nothing has changed: the proxy is %s", action, why)
            raise Unavailable(f"the proxy is {why}")


def _refusal(action: str, error: Exception) -> Invalid:
    log.error("%s: nothing has changed: %s", action, str(error).replace("\n", "; "))
    return Invalid(str(error))
