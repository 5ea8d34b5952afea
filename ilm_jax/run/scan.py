"""A checked request, from planning through running to its results."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import jax

from ilm_jax.atomic import replacing
from ilm_jax.errors import FolderError, tell
from ilm_jax.run import hosts, runner
from ilm_jax.run.engine import Engine
from ilm_jax.run.flagfile import flagfile_text
from ilm_jax.run.grid import Grid
from ilm_jax.run.groups import Group, make_groups
from ilm_jax.run.machine import Machine
from ilm_jax.run.queue import Queue
from ilm_jax.run.sizing import BatchShape, batch_shape, require_room
from ilm_jax.store import resuming
from ilm_jax.store.checkpoints import Checkpoints
from ilm_jax.store.folder import Folder
from ilm_jax.store.ledger import NOT_STARTED, Ledger
from ilm_jax.store.manifest import Manifest, Request, make_manifest, scan_id

if TYPE_CHECKING:
    import xarray as xr


@dataclasses.dataclass(frozen=True)
class Plan:
    manifest: Manifest
    groups: list[Group]
    shapes: list[BatchShape]


class Scan:
    def __init__(
        self, grid: Grid, request: Request, machine: Machine, kernel: str, distributed: bool, progress: bool
    ):
        self.grid, self.request, self.machine, self.kernel, self.progress = (
            grid,
            request,
            machine,
            kernel,
            progress,
        )
        self.host: int = jax.process_index() if distributed else 0
        self.hosts: int = jax.process_count() if distributed else 1

    def run_in_memory(self) -> "xr.Dataset":
        from ilm_jax.results.dataset import to_dataset

        plan = self.plan()
        ledger = Ledger(plan.manifest)
        self._run(plan, ledger, None, 0)
        return to_dataset(ledger, with_states=True)

    def run_in(self, folder: Folder, overwrite: bool, save_seconds: float) -> "xr.Dataset":
        """Host 0 holds the lock and writes the shared files. Every host saves its own lineages."""
        leads = self.host == 0
        # A new folder is not made for a request that will be refused.
        plan = None if folder.path.exists() else self.plan()
        with folder.claim(overwrite) if leads else contextlib.nullcontext():
            old = None if overwrite else folder.read_manifest()
            # This comes first, so that an abandoned extension does not lock the finished run away.
            if old is not None and (result := self._finished_results(folder)) is not None:
                tell(f"{folder.path} is already finished, so nothing was run.")
                return result
            if old is not None or plan is None:
                plan = self.plan(old, folder)
            manifest = plan.manifest
            self._meet()
            if leads:
                self._begin(folder, manifest, fresh=old is None)
            self._meet()
            ledger = Ledger(manifest)
            checkpoints = Checkpoints(folder.checkpoints, ledger, self.host, self.hosts)
            checkpoints.restore()
            self._meet()
            if leads:
                checkpoints.tidy()
            self._meet()
            if old is not None:
                tell(f"Resuming {folder.path}: {_share_done(ledger):.0%} is done.")
            self._run(plan, ledger, self._saver(folder, manifest, checkpoints), save_seconds)
            return self._finish(folder, ledger, checkpoints)

    def plan(self, old: Manifest | None = None, folder: Folder | None = None) -> Plan:
        device, points = self.machine.device, self.grid.settings
        if old and folder:
            resuming.require_extension(old, self.request, points, folder.path)
        groups = make_groups(self.grid.points)
        earlier = resuming.earlier_facts(old, groups, points)
        same_device = old is not None and old.environments[-1]["device"] == device.device_kind
        groups = [
            group.placed(device.platform, resuming.kernel_for(group, device, self.kernel, facts, same_device))
            for group, facts in zip(groups, earlier, strict=True)
        ]
        manifest = make_manifest(self.request, self.grid, groups, device)
        shapes = [
            batch_shape(group, -(-self.request.replicates // self.hosts), self.machine) for group in groups
        ]
        require_room(manifest, shapes, self.machine)
        if old and folder:
            resuming.inherit(manifest, old, earlier, folder.path)
        return Plan(manifest, groups, shapes)

    def _run(self, plan: Plan, ledger: Ledger, save: Callable[[], None] | None, save_seconds: float) -> None:
        for note in dict.fromkeys(note for group in plan.groups for note in group.hints.notes):
            tell(note)
        workers = self.machine.workers
        # Each worker may wait on a baseline, which takes one helper and maps over the rest.
        helpers = ThreadPoolExecutor(len(workers) + 1, "ilm-helper")
        try:
            parts = zip(plan.groups, plan.manifest.groups, plan.shapes, strict=True)
            engines = [Engine(group, facts, shape, self.request, helpers) for group, facts, shape in parts]
            queue = Queue(ledger, engines, len(workers), self.host, self.hosts)
            runner.run(ledger, queue, workers, save, save_seconds, self.progress)
        finally:
            helpers.shutdown(wait=False, cancel_futures=True)

    def _finished_results(self, folder: Folder) -> "xr.Dataset | None":
        from ilm_jax.results.files import stored_results

        wanted = scan_id(self.request, self.grid.labels(), self.grid.cells, self.grid.settings)
        return stored_results(folder, wanted) if all(path.exists() for path in folder.outputs) else None

    def _begin(self, folder: Folder, manifest: Manifest, fresh: bool) -> None:
        if fresh:
            folder.clear()
        folder.write_manifest(manifest)
        with replacing(folder.flags) as draft:
            draft.write_text(flagfile_text(self.grid, self.request), encoding="utf-8")

    def _saver(self, folder: Folder, manifest: Manifest, checkpoints: Checkpoints) -> Callable[[], None]:
        written = [group.baseline for group in manifest.groups]

        def save() -> None:
            baselines = [group.baseline for group in manifest.groups]
            if self.host == 0 and baselines != written:
                folder.write_manifest(manifest)
                written[:] = baselines
            checkpoints.save()

        return save

    def _finish(self, folder: Folder, ledger: Ledger, checkpoints: Checkpoints) -> "xr.Dataset":
        from ilm_jax.results.dataset import to_dataset
        from ilm_jax.results.files import load, write_results

        self._meet()
        if self.host > 0:
            self._meet()
            return load(folder.path)
        if self.hosts > 1:
            checkpoints.restore()
            if not ledger.finished().all():
                raise FolderError(
                    f"Another host's work is missing from {folder.path}: "
                    "check that all hosts share it, and run again."
                )
        result = to_dataset(ledger, with_states=True)
        write_results(folder, result)
        self._meet()
        return result

    def _meet(self) -> None:
        if self.hosts > 1:
            hosts.meet()


def _share_done(ledger: Ledger) -> float:
    steps = ledger.reached - NOT_STARTED
    steps[ledger.finished()] = ledger.request.length - NOT_STARTED
    return float(steps.mean() / (ledger.request.length - NOT_STARTED))
