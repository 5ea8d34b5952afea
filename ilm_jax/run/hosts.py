"""The processes that share a scan, through `jax.distributed` and a shared folder, and how they stop."""

import contextlib
import dataclasses
import itertools
import os
import platform
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from ilm_jax.errors import IlmError, SettingError
from ilm_jax.settings.declaring import impossible, whole
from ilm_jax.store.snapshots import orbax

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 45
"""How long a host that has been told to stop waits for the others to save."""
_teams = itertools.count()


@dataclasses.dataclass(frozen=True)
class Hosts:
    """Where to find the other processes. Under Slurm or Open MPI, JAX fills in what is left out."""

    coordinator_address: str | None = None
    process_count: int | None = None
    process_id: int | None = None

    def join(self) -> None:
        if not jax.distributed.is_initialized():
            self._initialize()
        name = f"{_neighbours_folder()}{jax.process_index()}"
        _board().key_value_set(name, str(_memory_group()), allow_overwrite=True)

    def _initialize(self) -> None:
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
                local_device_ids=_own_gpu(),
                coordinator_bind_address=address if address and address.startswith("127.") else None,
            )
        except (ValueError, RuntimeError) as error:
            raise SettingError(
                f"Cannot join the other hosts ({str(error).splitlines()[0]}): give `coordinator_address`, "
                "`process_count` and `process_id`, before anything else uses JAX."
            ) from None


def _own_gpu() -> list[int] | None:
    """JAX gives a node's k-th task GPU k, but Slurm's --gpus-per-task=1 shows each task only a GPU 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return [0] if "SLURM_LOCALID" in os.environ and visible and "," not in visible else None


def memory_groups_on_this_computer() -> list[Path]:
    """The control group that limits this process's memory, and then those of the other hosts here."""
    posted = _board().key_value_dir_get(_neighbours_folder()) if jax.distributed.is_initialized() else []
    others = [Path(group) for name, group in posted if not name.endswith(f"/{jax.process_index()}")]
    return [_memory_group(), *others]


def _memory_group() -> Path:
    groups = {}
    with contextlib.suppress(OSError):
        groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    return Path(
        "/sys/fs/cgroup/" + (f"memory{groups['memory']}" if "memory" in groups else groups.get("", ""))
    )


def _neighbours_folder() -> str:
    return f"ilm_jax/computers/{platform.node()}/"


def _board() -> Any:
    """A table of texts that all the hosts share."""
    return orbax().multihost.get_jax_distributed_client()


class Team:
    """This process and any others. A signal to one stops them all, and each saves before any leaves."""

    def __init__(self, distributed: bool):
        self.host: int = jax.process_index() if distributed else 0
        self.size: int = jax.process_count() if distributed else 1
        self._signal = 0
        if self.size > 1:
            self._board = _board()
            self._prefix, self._meetings = f"ilm_jax/{next(_teams)}", itertools.count()

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Holds back SIGINT and SIGTERM, for `stop_signal` to report."""

        def note(number: int, frame: object) -> None:
            self._signal = self._signal or number

        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def stop_signal(self) -> int:
        """The signal that any host has had, or 0."""
        if self.size > 1:
            heard = self._exchange("stop", self._signal or None)
            self._signal = self._signal or max(heard, default=0)
        return self._signal

    def meet(self) -> int:
        """Waits for every host. All get the signal that stopped any of them on its way here, or 0."""
        if self.size == 1:
            return self._signal
        topic, deadline = f"meeting {next(self._meetings)}", None
        arrived = self._exchange(topic, self._signal)
        while len(arrived) < self.size:
            if self.stop_signal():
                deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    return self._signal
            time.sleep(_POLL_SECONDS)
            arrived = self._exchange(topic, None)
        if max(arrived):
            # Host 0 runs the coordinator, and the others would abort if it vanished before they let go.
            jax.distributed.shutdown()
        return max(arrived)

    def _exchange(self, topic: str, number: int | None) -> list[int]:
        """Posts this host's number, if it has one, and returns all that have been posted."""
        folder = f"{self._prefix}/{topic}/"
        try:
            if number is not None:
                self._board.key_value_set(f"{folder}{self.host}", str(number), allow_overwrite=True)
            return [int(value) for _, value in self._board.key_value_dir_get(folder)]
        except RuntimeError:
            raise IlmError(
                "Another host has stopped. This one's work is saved: start them all again to resume."
            ) from None
