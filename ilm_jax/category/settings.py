"""The game's settings, and their limits."""

from typing import Self

from ilm_jax.errors import SettingError
from ilm_jax.model import Model
from ilm_jax.settings.declaring import one_of, real, setting, whole

HEDGES = {"none": (0.0, 0.0), "very": (0.7, 0.1), "quite": (0.1, 0.7)}
"""The paper's three settings of (pv, pq)."""


class GameSettings(Model):
    agents: int = setting(100, "Agents in the population.", static=True)
    labels: int = setting(10, "Labels that each agent has.", static=True)
    dimensions: int = setting(3, "Dimensions of the conceptual space.", static=True)
    pp: float = setting(0.56, "The prior of a positive assertion.")
    pv: float = setting(None, "The prior of the hedge 'very'. Default: 0.")
    pq: float = setting(None, "The prior of the hedge 'quite'. Default: 0.")
    hedges: str | None = setting(None, "A preset for pv and pq: none, very or quite.")
    very_scale: float = setting(0.5, "What 'very' multiplies a threshold by.")
    quite_scale: float = setting(2.0, "What 'quite' multiplies a threshold by.")
    age_step: float = setting(1e-4, "How much an agent's weight grows in a step.")

    def resolve(self) -> Self:
        pv, pq = (0 if prior is None else prior for prior in (self.pv, self.pq))
        if self.hedges is not None:
            if self.pv is not None or self.pq is not None:
                raise SettingError("`hedges` is a preset for `pv` and `pq`: give it or them, not both.")
            pv, pq = HEDGES[one_of("hedges", self.hedges, HEDGES)]
        pv, pq = real("pv", pv, 0, 1), real("pq", pq, 0, 1)
        if isinstance(pv, float) and isinstance(pq, float) and pv + pq > 1 + 1e-7:
            raise SettingError(
                f"`pv={pv}` and `pq={pq}` are not allowed together: their sum may be at most 1."
            )
        model = self.replace(
            agents=whole("agents", self.agents, 2, 10**6),
            labels=whole("labels", self.labels, 2, 10**4),
            dimensions=whole("dimensions", self.dimensions, 1, 1000),
            pp=real("pp", self.pp, 0, 1),
            pv=pv,
            pq=pq,
            hedges=None,
            very_scale=real("very_scale", self.very_scale, 0, 1, above=True),
            quite_scale=real("quite_scale", self.quite_scale, 1),
            age_step=real("age_step", self.age_step, 0),
        )
        # A subclass's own settings.
        return Model.resolve(model)
