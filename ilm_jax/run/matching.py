"""Finding a stored run's points in a new scan.

Numbers, words and data must be equal. Code is judged by what it computes: the stored points are stacked
as they were then, traced, and their digests compared.
"""

import dataclasses
import re
from collections.abc import Container, Hashable, Iterable
from pathlib import Path
from typing import NamedTuple

from ilm_jax.describe import Label, Name
from ilm_jax.errors import FolderError, tell
from ilm_jax.model import model_name, target_of
from ilm_jax.run.grid import Grid
from ilm_jax.run.groups import Group, make_group
from ilm_jax.run.plan import versions
from ilm_jax.store.manifest import GroupFacts, Identity, Manifest, Settings
from ilm_jax.structure import is_plain_data


class Match(NamedTuple):
    stored: GroupFacts
    group: int
    points: dict[int, int]
    """From a stored id to the number of a point."""
    changed: list[str]
    """The parts that compute something else now."""
    doubt: str | None
    """Why the digests say nothing, if they do not."""

    @property
    def is_certain(self) -> bool:
        return not self.changed and not self.doubt


def refusal(folder: Path, what: str) -> FolderError:
    return FolderError(
        f"{folder} holds a run with {what}. Restore it, choose another `out`, "
        "or replace the run with `overwrite`."
    )


class Matcher:
    def __init__(self, old: Manifest, grid: Grid, groups: list[Group], folder: Path):
        self._old, self._grid, self._groups, self._folder = old, grid, groups, folder
        self._required = set(old.past.required_ids)
        self._indexes: dict[Hashable, tuple[list[str], dict[tuple[Label, ...], int]]] = {}
        self._found: dict[int, int] = {}
        self._taken: set[int] = set()
        self.matches: list[Match] = []
        self.dormant: list[GroupFacts] = []
        """The stored points that this scan does not have."""
        # Finished points choose first, so that an abandoned namesake cannot take their place.
        for stored in sorted(
            [*old.groups, *old.past.dormant], key=lambda group: self._required.isdisjoint(group.ids)
        ):
            self._match(stored)

    def _match(self, stored: GroupFacts) -> None:
        required = [point for point in stored.ids if point in self._required]
        numbers = range(len(self._groups))
        holders = [
            number for number in numbers if all(self._find(point, number) is not None for point in required)
        ]
        options = [(number, points) for number in holders if (points := self._find_all(stored, number))]
        options.sort(key=lambda option: not self._has_same_names(stored, option[0]))
        best = None
        for number, points in options:
            match = self._compare(stored, number, points)
            if match.is_certain:
                best = match
                break
            if best is None and self._has_same_names(stored, number):
                best = match
        if best is None and required:
            raise self._dropped(required)
        if best is not None and best.changed:
            code = f"the {' and '.join(best.changed)} of {model_name(self._groups[best.group].model)}"
            if required:
                raise refusal(self._folder, f"other code: an edit has changed {code}")
            tell(f"An edit has changed {code}, so the unfinished points that it affects start again.")
            return
        if best is not None:
            self.matches.append(best)
            self._found |= best.points
            self._taken.update(best.points.values())
        if rest := [point for point in stored.ids if point not in self._found]:
            self.dormant.append(dataclasses.replace(stored, ids=rest, baseline_keys=[], attachments={}))

    def _find_all(self, stored: GroupFacts, group: int) -> dict[int, int]:
        pairs = ((point, self._find(point, group)) for point in stored.ids)
        found = {number: point for point, number in pairs if number is not None}
        return {point: number for number, point in found.items()}

    def _find(self, stored_id: int, group: int) -> int | None:
        """The point of a group that has the stored point's data, and its default for each newer setting."""
        stored, settings = self._old.settings[stored_id], self._grid.settings
        if (key := (group, *stored)) not in self._indexes:
            points = self._grid.groups[group]
            names = [
                name
                for name, now in settings[points[0]].items()
                if name in stored and not isinstance(now, Name)
            ]
            index = {
                _values(settings[point], names): point
                for point in points
                if self._has_defaults(point, stored)
            }
            self._indexes[key] = names, index
        names, index = self._indexes[key]
        point = index.get(_values(stored, names))
        return None if point in self._taken else point

    def _has_defaults(self, point: int, stored: Container[str]) -> bool:
        # Format version 1 left out the settings that were None.
        newer = [
            name
            for name, value in self._grid.settings[point].items()
            if name not in stored and (value is not None or self._old.format_version > 1)
        ]
        return not newer or self._grid.has_defaults(point, newer)

    def _has_same_names(self, stored: GroupFacts, group: int) -> bool:
        """Whether its functions and objects are called what the stored ones were."""
        before, model = self._old.settings[stored.ids[0]], self._groups[group].model

        def is_same(name: str, now: str) -> bool:
            if self._old.format_version == 1 and not is_plain_data(getattr(model, name)):
                # That version added a digest of the bytecode.
                return _first_word(str(before[name])) == _first_word(now)
            return before[name] == now

        settings = self._grid.settings[self._grid.groups[group][0]]
        return all(
            is_same(name, now) for name, now in settings.items() if isinstance(now, Name) and name in before
        )

    def _compare(self, stored: GroupFacts, number: int, points: dict[int, int]) -> Match:
        found, members = self._found | points, set(self._grid.groups[number])
        identities = [
            identity
            for identity in reversed(self._old.past.identities)
            if all(found.get(point) in members for point in identity.ids) and points.keys() & identity.ids
        ]
        if not identities:
            doubt = "by ilm-jax 0.1" if self._old.format_version == 1 else "with points that are now left out"
            return Match(stored, number, points, [], doubt)
        # The same points may have several, if their code was once judged the same without its digests.
        same_points = (one for one in identities if set(one.ids) == set(identities[0].ids))
        latest, *earlier = (self._compare_with(one, stored, number, points) for one in same_points)
        return next((match for match in earlier if match.is_certain), latest)

    def _compare_with(
        self, identity: Identity, stored: GroupFacts, number: int, points: dict[int, int]
    ) -> Match:
        group, found = self._groups[number], self._found | points
        doubt_if_changed = self._doubt(identity, group)
        order = [found[point] for point in identity.ids]
        if order != group.points.tolist() or identity.platform != target_of(group.models).platform:
            group = make_group(self._grid.points, order, identity.platform, group.traces)
        try:
            digests = group.placed(identity.platform, identity.kernel).digests()
        except ImportError:
            return Match(
                stored, number, points, [], f"with the {identity.kernel} kernel, which is not installed"
            )
        changed = [part for part, digest in digests.items() if identity.digests.get(part) != digest]
        if changed and doubt_if_changed:
            return Match(stored, number, points, [], doubt_if_changed)
        # The settings that a program uses follow from its code.
        return Match(stored, number, points, [part for part in changed if part != "stack"] or changed, None)

    def _doubt(self, identity: Identity, group: Group) -> str | None:
        """What, other than an edit, could change the digests."""
        for name, version in versions().items():
            if identity.versions.get(name) != version:
                return f"with {name.removesuffix('_version').replace('_', '-')} {identity.versions.get(name)}"
        for name in self._grid.settings[group.points[0]]:
            if name not in identity.settings:
                return f"before the setting {name} was added"
        return None

    def _dropped(self, required: list[int]) -> FolderError:
        numbers = range(len(self._groups))
        lost = (point for point in required if all(self._find(point, number) is None for number in numbers))
        stored = self._old.settings[next(lost, required[0])]

        def differences(point: int) -> list[str]:
            now = self._grid.settings[point]
            changed = [
                name for name in now if name in stored and _values(now, [name]) != _values(stored, [name])
            ]
            newer = [
                name
                for name in now
                if name not in stored and not self._has_defaults(point, now.keys() - {name})
            ]
            return changed + newer

        # A changed model or size drags derived settings with it, and is declared before them.
        names = min(map(differences, range(len(self._grid.points))), key=len)
        if not names:
            return refusal(
                self._folder, "points that this request drops, or settings that it declares otherwise"
            )
        value = stored.get(names[0])
        return refusal(
            self._folder,
            f"`{names[0]}={'unset' if value is None else value}`, which this request changes or drops",
        )


def _values(settings: Settings, names: Iterable[str]) -> tuple[Label, ...]:
    # NaN is not equal to itself.
    return tuple(value if (value := settings[name]) == value else "nan" for name in names)


def _first_word(text: str) -> str:
    return re.split(r"[ (]", text)[0]
