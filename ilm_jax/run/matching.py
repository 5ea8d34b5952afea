"""Finding a stored run's points in a new scan.

Numbers, words and data must be equal. Code is judged by the rule in `store/identity.py`: the stored
points are stacked as they were then, traced, and their identities compared.
"""

import dataclasses
import re
from collections.abc import Container, Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ilm_jax.errors import FolderError, tell
from ilm_jax.model import model_name, target_of
from ilm_jax.run.groups import PointGroup, make_group
from ilm_jax.run.plan import Scan, identity_of
from ilm_jax.settings.describing import CodeName, Description, is_plain_data
from ilm_jax.store.identity import difference
from ilm_jax.store.manifest import GroupRecord, Manifest, Settings


class Match(NamedTuple):
    stored: GroupRecord
    group: int
    points: dict[int, int]
    """From a stored id to the number of a point."""
    difference: str | None
    """Why their code is not known to be the same, if it is not."""


def refusal(folder: Path, what: str) -> FolderError:
    return FolderError(
        f"{folder} holds a run with {what}. Go back to that, choose another `out`, "
        "or replace the run with `overwrite`."
    )


class Matcher:
    """Making one matches every stored group, or raises FolderError if the run cannot go on."""

    def __init__(self, old: Manifest, scan: Scan, groups: list[PointGroup], folder: Path):
        self._old, self._grid, self._groups, self._folder = old, scan.grid, groups, folder
        self._same_model, self._required = scan.same_model, set(old.past.required_ids)
        self._indexes: dict[Hashable, tuple[list[str], dict[tuple[Description, ...], int]]] = {}
        self._taken: set[int] = set()
        self.matches: list[Match] = []
        self.set_aside: list[GroupRecord] = []
        """The stored points that this scan does not have."""
        # Required points go first, so that a set-aside point with equal settings cannot take their match.
        every = [*old.groups, *old.past.set_aside]
        for stored in sorted(every, key=lambda group: self._required.isdisjoint(group.ids)):
            match = self._match(stored)
            if match is not None:
                self.matches.append(match)
                self._taken.update(match.points.values())
            if rest := [point for point in stored.ids if match is None or point not in match.points]:
                self.set_aside.append(dataclasses.replace(stored, ids=rest, baseline_keys=[], attachments={}))

    def _match(self, stored: GroupRecord) -> Match | None:
        """The new group with this stored group's settings and code.

        If the code is in doubt, `same_model` accepts it. Otherwise required points raise, and the rest have
        no match.
        """
        required = [point for point in stored.ids if point in self._required]
        options = []
        for number in range(len(self._groups)):
            if all(self._find(point, number) is not None for point in required):
                found = {self._find(point, number): point for point in stored.ids}
                if points := {point: now for now, point in found.items() if now is not None}:
                    options.append((number, points))
        # These groups differ only in code. Try first those whose functions' names and labels are unchanged.
        if len(options) > 1:
            options.sort(key=lambda one: (len(self._renamed(stored, one[0])), self._is_relabelled(one[1])))
        unsure = []
        for number, points in options:
            match = Match(stored, number, points, self._difference(stored, number, points))
            if match.difference is None:
                return match
            if self._may_be_the_same(stored, number, is_sole=bool(required) and len(options) == 1):
                unsure.append(match)
        if not unsure and required:
            raise self._dropped(required)
        if unsure and self._same_model:
            return unsure[0]
        if required:
            raise FolderError(
                f"{self._folder} is not known to hold a run of this model: {unsure[0].difference}. Nothing "
                "is lost. If it is the same model, add `same_model`. If not, choose another `out`."
            )
        if unsure:
            tell(f"Some unfinished points start again, since {unsure[0].difference}.")
        return None

    def _find(self, stored_id: int, group: int) -> int | None:
        """The point of a group that has the stored point's data, and its default for each newer setting."""
        stored, settings = self._old.settings[stored_id], self._grid.settings
        if (key := (group, *stored)) not in self._indexes:
            points, model = self._grid.groups[group], self._groups[group].model
            names = [
                name
                for name, now in settings[points[0]].items()
                if name in stored and (not isinstance(now, CodeName) or is_plain_data(getattr(model, name)))
            ]
            usable = (point for point in points if self._has_defaults(point, stored))
            self._indexes[key] = names, {_values(settings[point], names): point for point in usable}
        names, index = self._indexes[key]
        point = index.get(_values(stored, names))
        return None if point in self._taken else point

    def _has_defaults(self, point: int, stored: Container[str]) -> bool:
        now = self._grid.settings[point]
        newer = [name for name in now if name not in stored and now[name] is not None]
        return not newer or self._grid.has_defaults(point, newer)

    def _renamed(self, stored: GroupRecord, group: int) -> dict[str, tuple[str, str]]:
        """The functions and objects that are called otherwise than they were, with both names."""
        before, now = self._old.settings[stored.ids[0]], self._grid.settings[self._grid.groups[group][0]]
        return {
            name: (str(before[name]), text)
            for name, text in now.items()
            if isinstance(text, CodeName) and before.get(name, text) != text
        }

    def _may_be_the_same(self, stored: GroupRecord, group: int, is_sole: bool) -> bool:
        """True if this is the only candidate, or if its functions and classes have kept their names."""
        names = self._renamed(stored, group).values()
        return is_sole or all(len({re.split(r"[ (]", name)[0] for name in pair}) == 1 for pair in names)

    def _is_relabelled(self, points: dict[int, int]) -> bool:
        stored_id, point = next(iter(points.items()))
        if stored_id not in self._old.ids:
            return False
        axes = {name: axis.labels for name, axis in self._grid.axes.items()}
        before = _labels(self._old.axes, self._old.cells.index(self._old.ids.index(stored_id)))
        now = _labels(axes, self._grid.cells.index(point))
        return any(before.get(axis, label) != label for axis, label in now.items())

    def _difference(self, stored: GroupRecord, number: int, points: dict[int, int]) -> str | None:
        group = self._groups[number]
        # A scan can be traced as it was only if all its points are still here.
        known = [one for one in self._old.past.identities if points.keys() & one.ids]
        if not known:
            return "there is no digest of their earlier code to compare"
        old = max(reversed(known), key=lambda one: points.keys() >= set(one.ids))
        same_points = points.keys() >= set(old.ids)
        order = [points[point] for point in old.ids] if same_points else group.points.tolist()
        if order != group.points.tolist() or old.platform != target_of(group.models).platform:
            group = make_group(self._grid.points, order, old.platform, group.traces)
        try:
            new = identity_of(group.placed(old.platform, old.kernel), self._grid, [])
        except ImportError:  # The kernel is not installed.
            new = identity_of(group, self._grid, [])

        before = self._old.settings[stored.ids[0]]
        if any(before[name] is not None for name in before.keys() - set(new.settings)):
            # The stored model had a setting of its own, so it was not this built-in one.
            new.release = ""
        why = difference(old, new, model_name(group.model), same_points)
        renamed = self._renamed(stored, number).items()
        return why and "".join(f"`{name}={was}` is now {now}, and " for name, (was, now) in renamed) + why

    def _dropped(self, required: list[int]) -> FolderError:
        numbers = range(len(self._groups))
        lost = (point for point in required if all(self._find(point, number) is None for number in numbers))
        stored = self._old.settings[next(lost, required[0])]

        def differences(point: int) -> list[str]:
            now = self._grid.settings[point]
            changed = [
                name for name in now if name in stored and _values(now, [name]) != _values(stored, [name])
            ]
            newer = [name for name in now if name not in stored]
            return changed + [name for name in newer if not self._has_defaults(point, now.keys() - {name})]

        # A changed model or size drags derived settings with it, and is declared before them.
        for name in min(map(differences, range(len(self._grid.points))), key=len):
            value = "unset" if stored.get(name) is None else stored[name]
            return refusal(self._folder, f"`{name}={value}`, which this request changes or drops")
        return refusal(self._folder, "points that this request drops, or settings that it declares otherwise")


def _values(settings: Settings, names: Iterable[str]) -> tuple[Description, ...]:
    # NaN is not equal to itself.
    return tuple(value if (value := settings[name]) == value else "nan" for name in names)


def _labels(axes: dict[str, list[Description]], cell: int) -> dict[str, Description]:
    places = np.unravel_index(cell, [len(labels) for labels in axes.values()])
    return {axis: axes[axis][place] for axis, place in zip(axes, places, strict=True)}
