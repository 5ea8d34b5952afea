"""A scan from its plan to its results, in memory or in a folder. This is where the packages meet."""

import contextlib
import importlib
import threading
from pathlib import Path

import numpy as np
import xarray as xr

from ilm_jax.errors import FolderError, Interrupted, tell
from ilm_jax.results.dataset import to_dataset
from ilm_jax.results.files import load, read_results, write_results, write_table
from ilm_jax.results.last_languages import last_languages
from ilm_jax.run import resuming, runner
from ilm_jax.run.flagfile import FROM_PYTHON, flagfile_text
from ilm_jax.run.hosts import Team
from ilm_jax.run.machine import require_room
from ilm_jax.run.plan import Plan, Scan, new_plan
from ilm_jax.store import old_formats
from ilm_jax.store.atomic import changing
from ilm_jax.store.checkpoints import Checkpoints
from ilm_jax.store.folder import Folder
from ilm_jax.store.ledger import Ledger
from ilm_jax.store.manifest import Manifest
from ilm_jax.store.snapshots import orbax


def run_in_memory(scan: Scan, team: Team, progress: bool) -> xr.Dataset:
    plan = _with_room(new_plan(scan))
    ledger = Ledger(plan.manifest)
    _tell_notes(plan)
    runner.run(plan, ledger, team, progress)
    return _results(plan, ledger)


class FolderRun:
    """Host 0 holds the lock and writes the shared files. Every host saves its own lineages."""

    def __init__(self, scan: Scan, team: Team, folder: Folder, progress: bool, save_seconds: float):
        self._scan, self._team, self._folder = scan, team, folder
        self._progress, self._save_seconds = progress, save_seconds
        self._leads = team.host == 0

    def run(self, overwrite: bool) -> xr.Dataset:
        folder = self._folder
        # A new folder is not made for a request that will be refused.
        plan = None if folder.path.exists() else _with_room(new_plan(self._scan))
        with folder.claim(overwrite) if self._leads else contextlib.nullcontext() as obstacle:
            old = None if overwrite else folder.read_manifest()
            if old is not None:
                return self._resume(old, obstacle)
            if obstacle:
                raise obstacle
            return self._start(plan or _with_room(new_plan(self._scan)))

    def _start(self, plan: Plan) -> xr.Dataset:
        ledger = Ledger(plan.manifest)
        self._team.meet()
        if self._leads:
            with changing(self._folder.path):
                self._folder.clear()
            self._write_request(plan.manifest)
        self._team.meet()
        tell(f"Saving in {self._folder.path}.")
        return self._continue(plan, ledger, self._checkpoints(ledger))

    def _resume(self, old: Manifest, obstacle: FolderError | None) -> xr.Dataset:
        folder = self._folder
        if folder.is_from_python() and flagfile_text(self._scan.grid, self._scan.request) != FROM_PYTHON:
            old_formats.note_users_class(old)
        plan, environment = resuming.resumed_plan(self._scan, old, folder.path)
        manifest = plan.manifest
        if (result := self._finished_results(manifest)) is not None:
            tell(f"{folder.path} is already finished, so nothing was run.")
            self._team.meet()
            if self._leads and not obstacle:
                self._refresh(result, manifest)
            self._team.meet()
            return result
        if obstacle:
            raise obstacle
        ledger = Ledger(_with_room(plan).manifest)
        checkpoints = self._checkpoints(ledger)
        checkpoints.restore()
        steps_left = ledger.steps_left(np.arange(len(ledger.reached)))
        if steps_left.any():
            resuming.note_environment(manifest, environment)
            if manifest.past.results_key == manifest.results_key():
                # The results are lost and must be computed again, so the table may not match them.
                manifest.past.results_key = ""
        self._team.meet()
        if self._leads:
            checkpoints.tidy()
            self._write_request(manifest)
        self._team.meet()
        tell(f"Resuming {folder.path}: {1 - steps_left.mean() / (manifest.request.length + 1):.0%} is done.")
        if manifest.request.length < max(manifest.past.lengths):
            tell(f"The work saved beyond {manifest.request.clock} {manifest.request.length} is kept.")
        return self._continue(plan, ledger, checkpoints)

    def _continue(self, plan: Plan, ledger: Ledger, checkpoints: Checkpoints) -> xr.Dataset:
        folder, team, manifest = self._folder, self._team, plan.manifest
        written = [group.baselines for group in manifest.groups]

        importing = threading.Thread(target=_import_writers)

        def save() -> None:
            importing.join()
            baselines = [group.baselines for group in manifest.groups]
            if self._leads and baselines != written:
                folder.write_manifest(manifest)
                written[:] = baselines
            checkpoints.save()

        _tell_notes(plan)
        importing.start()
        with team.deferring_signals():
            runner.run(plan, ledger, team, self._progress, save, self._save_seconds)
            if number := team.meet():
                raise Interrupted(
                    f"Stopped, and saved in {folder.path}. Run the same command again to resume.", number
                )
        if not self._leads:
            team.meet()
            return load(folder.path)
        if team.size > 1:
            checkpoints.restore()
            if not ledger.finished().all():
                raise FolderError(
                    f"Another host's work is missing from {folder.path}: "
                    "check that all hosts share it, and run again."
                )
        for group, group_record in zip(plan.groups, manifest.groups, strict=True):
            group.add_baselines(group_record)
        result = _results(plan, ledger)
        self._publish(result, manifest)
        team.meet()
        return result

    def _checkpoints(self, ledger: Ledger) -> Checkpoints:
        return Checkpoints(self._folder.checkpoints, ledger, self._team.host, self._team.size)

    def _finished_results(self, manifest: Manifest) -> xr.Dataset | None:
        if manifest.past.results_key != manifest.results_key():
            return None
        result = read_results(self._folder.results, manifest)
        is_ours = result is not None and result.attrs["scan_id"] == manifest.past.results_scan_id
        return result if is_ours else None

    def _write_request(self, manifest: Manifest) -> None:
        self._folder.write_manifest(manifest)
        self._folder.write_flags(flagfile_text(self._scan.grid, self._scan.request))

    def _refresh(self, result: xr.Dataset, manifest: Manifest) -> None:
        """Brings a finished run's other files up to date. Its results do not depend on that."""
        try:
            self._write_request(manifest)
            self._write_missing(result, manifest, self._folder.summaries[:1])
        except FolderError as error:
            tell(str(error))

    def _publish(self, result: xr.Dataset, manifest: Manifest) -> None:
        """Old files go first, so that a kill can leave one missing, but never stale."""
        folder, past = self._folder, manifest.past
        usual, *others = folder.summaries
        figures = [usual, *filter(Path.exists, others)]
        if past.results_key != manifest.results_key():
            with changing(folder.path):
                folder.remove_table(manifest)
                for path in figures:
                    path.unlink(missing_ok=True)
        write_results(result, folder.results)
        past.results_key, past.results_scan_id = manifest.results_key(), result.attrs["scan_id"]
        past.required_ids, past.required_replicates = manifest.ids, manifest.request.replicates
        folder.write_manifest(manifest)
        self._write_missing(result, manifest, figures)

    def _write_missing(self, result: xr.Dataset, manifest: Manifest, figures: list[Path]) -> None:
        folder = self._folder
        if not folder.table.exists():
            write_table(result, folder.table)
            manifest.past.table_checksum = folder.table_checksum()
            folder.write_manifest(manifest)
        for path in figures:
            if not path.exists():
                # Importing matplotlib takes half a second, and many runs draw nothing.
                from ilm_jax.analysis.figures import plot, save_figure

                save_figure(plot(result), path)


def _results(plan: Plan, ledger: Ledger) -> xr.Dataset:
    return to_dataset(ledger, last_languages(ledger, plan.groups))


def _import_writers() -> None:
    """These take half a second, which is better spent while XLA compiles than at the end."""
    orbax()
    importlib.import_module("ilm_jax.analysis.figures")


def _with_room(plan: Plan) -> Plan:
    require_room(plan.manifest, plan.shapes, plan.machine)
    return plan


def _tell_notes(plan: Plan) -> None:
    for note in dict.fromkeys(note for group in plan.groups for note in group.report.notes):
        tell(note)
