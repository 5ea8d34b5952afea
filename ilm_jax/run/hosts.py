"""Sharing one scan among several processes, through `jax.distributed` and a shared folder."""

import dataclasses
import itertools

import jax

from ilm_jax.errors import IlmError, SettingError
from ilm_jax.settings import impossible, whole
from ilm_jax.store.snapshots import orbax

_LONGEST_WAIT_MS = 2**31 - 1
_meetings = itertools.count()


@dataclasses.dataclass(frozen=True)
class Hosts:
    """Where to find the other processes. Under Slurm or Open MPI, JAX fills in what is left out."""

    coordinator_address: str | None = None
    process_count: int | None = None
    process_id: int | None = None

    def join(self) -> None:
        if jax.distributed.is_initialized():
            return
        address = self.coordinator_address
        if address is not None and not address.rpartition(":")[2].isdigit():
            raise impossible("coordinator_address", address, "a host and a port, such as node1:7700")
        if self.process_count is not None:
            whole("process_count", self.process_count, 1, 2**20)
            if self.process_id is not None:
                whole("process_id", self.process_id, 0, self.process_count - 1)
        # Hosts exchange no arrays, so they need no sockets for collectives.
        jax.config.update("jax_cpu_collectives_implementation", None)
        # The runner saves on SIGTERM itself.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(
                address,
                self.process_count,
                self.process_id,
                coordinator_bind_address=address if address and address.startswith("127.") else None,
            )
        except (ValueError, RuntimeError) as error:
            raise SettingError(
                f"Cannot join the other hosts ({str(error).splitlines()[0]}): give `coordinator_address`, "
                "`process_count` and `process_id`, before anything else uses JAX."
            ) from None


def meet() -> None:
    """Waits until every host gets here."""
    try:
        orbax().multihost.get_barrier_sync_fn()(key=f"ilm_jax:{next(_meetings)}", timeout_ms=_LONGEST_WAIT_MS)
    except (RuntimeError, TimeoutError):
        raise IlmError(
            "Another host has stopped. This one's work is saved: start them all again to resume."
        ) from None
