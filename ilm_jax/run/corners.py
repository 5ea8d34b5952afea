"""Telling a scan's impossible corners, which are skipped, from a mistake, which is refused."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from ilm_jax.errors import SettingError
from ilm_jax.model import Model
from ilm_jax.settings.declaring import setting_fields

Places = Sequence[Mapping[str, object]]
"""Places along one axis, or one place from each axis. A place gives values to some settings."""


class Corners:
    """An impossible cell is a corner if each of its values is possible somewhere else in the scan."""

    def __init__(
        self, axes: Sequence[Places], model_at: Callable[[Places], Model], resolve: Callable[[Model], Model]
    ):
        self.axes, self._model_at, self._resolve = axes, model_at, resolve
        self._possible: set[tuple[int, str]] = set()

    def require_corner(self, cell: Places, error: SettingError) -> None:
        if not cell:
            raise error
        # A value on a long axis has few cells, so a mistake is found soonest there.
        for number in sorted(range(len(cell)), key=lambda number: -len(self.axes[number])):
            for name in cell[number]:
                if (key := (id(cell[number]), name)) not in self._possible:
                    self._require_possible(
                        name, [*self.axes[:number], [cell[number]], *self.axes[number + 1 :]]
                    )
                    self._possible.add(key)

    def _require_possible(self, name: str, axes: Sequence[Places]) -> None:
        errors = []
        for model in map(self._model_at, itertools.product(*axes)):
            # A model that lacks the setting would accept any value.
            if name == "model" or name in setting_fields(model):
                try:
                    self._resolve(model)
                    return
                except SettingError as error:
                    errors.append(str(error))
        if errors:
            raise SettingError(next((error for error in errors if f"`{name}" in error), errors[0])) from None
