"""An edit to any function in the manual's tables of equations changes the result, on every fast path."""

import ast
import functools
import inspect
import re
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT

import ilm_jax as ilm
from ilm_jax.category import assertion
from ilm_jax.compiling.tracing import call_afresh
from ilm_jax.iterated import lessons, measures, objectives, obversion, scoring
from ilm_jax.iterated.learning import Learner
from ilm_jax.model import prepared, with_target

pytestmark = [pytest.mark.slow, pytest.mark.tiny]

TRAINING = {
    ilm.Bits.embed: ("self.symbols(codes)", "(1 - self.symbols(codes))"),
    ilm.Bits.probabilities: ("(logits)", "(2 * logits)"),
    ilm.Bits.decide: ("logits > 0", "logits < 0"),
    ilm.MLP.__call__: ("x = self.activation(", "x = 1 - self.activation("),
    Learner.train: ("repeat(syllabus.sizes.epochs,", "repeat(syllabus.sizes.epochs - 1,"),
    Learner.run_epoch: ("repeat(sizes.auto_steps,", "repeat(sizes.auto_steps // 2,"),
    Learner.learn: ("optimizer.update(gradient,", "optimizer.update(jax.tree.map(jnp.sin, gradient),"),
    Learner.loss: ("target = x if", "target = 1 - x if"),
    lessons.epoch_order: ("(epoch * copies + copy)", "copy"),
    lessons.autoencoder_draws: ("auto_size - 1", "auto_size // 2"),
    objectives.mean_loss: ("jnp.mean", "jnp.sum"),
    objectives.at_rate: ("getattr(optax, optimizer)(rate)", "getattr(optax, optimizer)(rate / 2)"),
}
GENERATION = {
    ilm.Chain.step: ("draws.portable(key, WEIGHTS)", "key"),
    ilm.Chain.teach: ("draws.portable(key, ORDER)", "key"),
    ilm.Chain.draw_lesson: ("hear(TAUGHT, meanings)", "meanings"),
}
OBVERSION = {
    obversion.obvert: ("costs(decoder.logits(", "costs(-decoder.logits("),
    ilm.Bits.costs: ("(1 + jnp.exp(-abs(logits)))", "(1 + 9 * jnp.exp(-abs(logits)))"),
}
MEASURES = {
    measures.stability: ("==", "!="),
    measures.intelligibility: ("==", "!="),
    measures.expressivity: ("len(signals)", "2 * len(signals)"),
    measures.compositionality: ("1 - kept", "kept"),
    measures.simple_compositionality: (".min(1)", ".max(1)"),
    measures.bias_corrected: ("return 1 -", "return 2 -"),
    scoring.naive_pair: ("stability(first, second)", "stability(first, first)"),
}
GAME = {
    ilm.CategoryGame.step: ("population.ages + 1", "population.ages + 2"),
    ilm.appropriateness: ("1 - relative", "1 - relative**2"),
    ilm.posterior: ("priors[:, None, None] *", "priors[:, None, None] ** 3 *"),
    assertion.choose_assertion: ("mu == best, mu == worst", "mu == worst, mu == best"),
    ilm.listener_update: ("jnp.minimum(1, target)", "jnp.minimum(1, target) / 2"),
    ilm.apd: ("/ 2", "/ 3"),
    ilm.alo: ("first + second", "first * second"),
}


def mutate(function, old, new, monkeypatch):
    """Gives a function the code of an edited copy, so that every importer sees it."""
    function = inspect.unwrap(function)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    tree = ast.parse(source.replace(old, new))
    tree.body[0].decorator_list, names = [], dict(function.__globals__)
    exec(compile(tree, "an edited copy", "exec"), names)
    monkeypatch.setattr(function, "__code__", names[function.__name__].__code__)


_FIRST_STATES = {}


def first_states(model):
    """Those of the unedited code, which always runs first."""
    if model not in _FIRST_STATES:
        _FIRST_STATES[model] = call_afresh(jax.vmap(model.init), jax.random.split(jax.random.key(0), 3))
    return _FIRST_STATES[model]


def trained(model):
    """Three lineages, which is enough to fill a tile of lanes."""
    return call_afresh(jax.vmap(model.step, (None, 0)), jax.random.key(1), first_states(model))[0].agents


def spoken(model):
    return call_afresh(jax.vmap(model.signals), first_states(model))


def scored(model):
    def score(key, state):
        state, correction = state._replace(generation=state.generation + 1), model.bias_correction()
        naive = jax.tree.map(jnp.mean, correction.sample(model, 0))
        return correction.apply(model.measure(key, state), naive)

    return call_afresh(score, jax.random.key(1), jax.tree.map(lambda leaf: leaf[0], first_states(model)))


def played(game):
    def play(key, population):
        population = game.step(key, population)[0]
        return population, game.measure(key, population)

    return call_afresh(jax.vmap(play, (None, 0)), jax.random.key(1), first_states(game))


SMALL = ilm.SemiSupervised(n=4, bottleneck=5, epochs=2, auto_steps=2, learning_rate=0.1)
PATHS = {
    "default": (trained, ilm.SemiSupervised(), TRAINING | GENERATION),
    "wide": (trained, SMALL.replace(hidden=70, depth=2), TRAINING),
    "kernel": (trained, with_target(SMALL, kernel="pallas"), TRAINING),
    "obverter": (spoken, ilm.Obverter(), OBVERSION),
    "split table": (
        spoken,
        ilm.OneWay(n=12),
        {one: TRAINING[one] for one in (ilm.Bits.embed, ilm.Bits.decide, ilm.MLP.__call__)},
    ),
    "measures": (scored, ilm.SemiSupervised(n=4, field_measures=True), MEASURES),
    "game": (played, ilm.CategoryGame(agents=100, labels=3, dimensions=1, hedges="very"), GAME),
}
CASES = [(path, function) for path, (*_, edits) in PATHS.items() for function in edits]


@functools.cache
def unedited(path):
    run, model, _ = PATHS[path]
    return run(prepared(model))


@pytest.mark.parametrize(("path", "function"), CASES, ids=lambda case: getattr(case, "__qualname__", case))
def test_an_edit_changes_the_result(path, function, monkeypatch):
    (run, model, edits), before = PATHS[path], unedited(path)
    mutate(function, *edits[function], monkeypatch)
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(run(prepared(model))), strict=True)
    assert not all(np.array_equal(old, new, equal_nan=True) for old, new in pairs)


@pytest.mark.parametrize(
    ("page", "edits"), [("models", TRAINING | GENERATION | OBVERSION | MEASURES), ("category-game", GAME)]
)
def test_every_function_in_the_manuals_table_is_edited(page, edits):
    table = (
        (ROOT / "docs" / f"{page}.md").read_text().split("## From equation to function")[1].split("\n## ")[0]
    )
    listed = {
        name for row in re.findall(r"^\|.*?\|(.*?)\|", table, re.M) for name in re.findall(r"`(.+?)`", row)
    }
    assert listed - {"ENCODE", "DECODE", "DESCRIBE"} == {
        one.__qualname__.removesuffix(".__call__") for one in edits
    }
