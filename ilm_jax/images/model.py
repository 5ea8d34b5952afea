"""The image model: a pupil learns to name pictures, and to draw what it hears named.

Between an image and its signal lies a *thought*, a few numbers from 0 to 1:

    image -- image encoder --> thought -- word encoder --> signal
    image <-- image decoder -- thought <-- word decoder -- signal
"""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from ilm_jax.hints import Measures, Report
from ilm_jax.images import checks, excerpts, segments
from ilm_jax.images.data import Images
from ilm_jax.images.glyphs import Glyphs
from ilm_jax.images.space import Pictures
from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.generation import ChainState
from ilm_jax.iterated.learning import Task
from ilm_jax.iterated.lessons import Sizes
from ilm_jax.iterated.measures import bias_corrected
from ilm_jax.iterated.networks import Agent, Network
from ilm_jax.iterated.spaces import Bits
from ilm_jax.iterated.variants.origins import GivenLanguage
from ilm_jax.model import compiled
from ilm_jax.numerics import draws
from ilm_jax.settings.declaring import setting

NAME = Task("encoder", ("image_encoder", "word_encoder"), "meanings", "signals")
DRAW = Task("decoder", ("word_decoder", "image_decoder"), "signals", "meanings")
REDRAW = Task("image_autoencoder", ("image_encoder", "image_decoder"), "meanings", "meanings")
RETHINK = Task(
    "word_autoencoder", ("word_encoder", "word_decoder"), "meanings", "meanings", through=("image_encoder",)
)
"""From an image's thought to that thought again, by way of words."""


class ImageModel(Chain):
    """Lee, Bullock and Houghton's model, on their noisy seven-segment glyphs or on any `images`."""

    name = "image"
    supervised: ClassVar[tuple[Task, ...]] = (NAME, DRAW)
    shuffles_each_epoch = False
    checks_in_order = checks.IN_ORDER

    # In the command line's help, each of these follows the usual chain's, after "For image:".
    n: int = setting(None, "as the data have.", static=True)
    values: int = setting(None, "as the data have.", static=True)
    signal_n: int = setting(None, "10.", static=True)
    alphabet: int = setting(None, "2.", static=True)
    hidden: int = setting(None, "128, in the image networks.", static=True)
    bottleneck: int = setting(None, "the meanings that it shows images of, 40 in every 128.")
    epochs: int = setting(15, "15.")
    rate_decay: float | None = setting(None, "0.95.")
    initial: str | GivenLanguage = setting("random", "random.", static=True)
    auto_size: int = setting(None, "images, 3 times the pairs or else all.")
    auto_steps: int = setting(15, "15.")
    pairs: int = setting(None, "images that a tutor names. Default: 10 times the bottleneck.")
    thought: int = setting(None, "units in a thought. Default: as many as a signal has.", static=True)
    word_hidden: int = setting(None, "the word networks' hidden units. Default: likewise.", static=True)
    dimming: float | None = setting(
        None, "the mean brightness that a glyph loses. Default: 0.03.", static=True
    )
    shift: float | None = setting(None, "the sd of a glyph's move, in pixels. Default: 0.4.", static=True)
    rotation: float | None = setting(None, "the sd of its turn, in radians. Default: 0.05.", static=True)
    images: Images | None = setting(
        None, "a folder of images, or an .npz file. Default: glyphs.", static=True
    )
    image_encoder: nn.Module | None = setting(None, static=True)
    """Any flax module from one image's pixels, as a vector, to a thought's logits."""
    image_decoder: nn.Module | None = setting(None, static=True)
    """Likewise, from a thought to the pixels' logits."""

    @property
    def meaning_space(self) -> Pictures:
        return Pictures(self.images or Glyphs(**checks.glyph_noise(self)))

    def networks(self) -> dict[str, Network]:
        images, thoughts, signals = self.meaning_space, Bits(self.thought), self.signal_space
        return {
            "image_encoder": Network(self.image_encoder or self.mlp(thoughts.width), images, thoughts),
            "word_encoder": Network(self.mlp(signals.width, self.word_hidden), thoughts, signals),
            "word_decoder": Network(self.mlp(thoughts.width, self.word_hidden), signals, thoughts),
            "image_decoder": Network(self.image_decoder or self.mlp(images.width), thoughts, images),
        }

    def unsupervised(self) -> tuple[Task, ...]:
        return REDRAW, RETHINK

    def sizes(self) -> Sizes:
        return Sizes(self.pairs, self.epochs, self.auto_size, self.auto_steps)

    @compiled
    def choose_meanings(self, key: PRNGKeyArray) -> UInt32[Array, "pair"]:
        """B: a bottleneck of meanings, and then some of their images. The tutor names each image."""
        space, most = self.meaning_space, self.capacity.pairs
        meanings = self.draw_meanings(draws.substream(key, 0), jnp.asarray(self.bottleneck), most)
        return space.draw_from(draws.substream(key, 1), meanings, self.bottleneck, self.pairs, most)

    @compiled
    def choose_observations(self, key: PRNGKeyArray, taught: Array) -> UInt32[Array, "example"]:
        """A: distinct images of any meaning or, if some meanings are commoner, an image for each draw."""
        space, most = self.meaning_space, self.capacity.auto_size
        distinct = space.draw_from(key, jnp.arange(space.size), space.size, self.auto_size, most)
        if (frequencies := self.meaning_frequencies()) is None:
            return distinct
        meanings = frequencies.draw(draws.substream(key, 0), most)
        by_frequency = space.draw_one_of_each(draws.substream(key, 1), meanings)
        return jnp.where(self.draws_by_frequency(), by_frequency, distinct)

    @compiled
    def speak(self, key: PRNGKeyArray, agent: Agent, meanings: UInt32[Array, "meaning"]) -> Array:
        return self.respond(NAME.networks, agent, meanings)

    @compiled
    def understand(self, agent: Agent, signals: UInt32[Array, "signal"]) -> UInt32[Array, "signal"]:
        """The meanings whose prototypes are nearest to what the agent draws."""
        return self.respond(DRAW.networks, agent, signals)

    def can_understand(self) -> bool:
        return self.trained_networks() >= set(DRAW.networks)

    @compiled
    def draw(self, agent: Agent, signals: UInt32[Array, "signal"]) -> Float[Array, "signal pixel"]:
        """What an agent draws on hearing each signal."""
        networks = self.networks()

        def draw_one(signal: Array) -> Array:
            x = self.signal_space.embed(signal)
            for name in DRAW.networks:
                x = networks[name].outputs(agent[name], x)
            return x

        return jax.vmap(draw_one)(signals)

    @compiled
    def measure(self, key: PRNGKeyArray, state: ChainState) -> Measures:
        """The usual measures, of the signals for the prototypes. For glyphs, the authors' score too."""
        result = super().measure(key, state)
        if checks.has_segment_score(self):
            signals = self.signals(state, jnp.asarray(segments.ONE_SEGMENT_GLYPHS), key)
            raw = segments.segment_compositionality(self.signal_space.symbols(signals)).mean()
            result["raw_segment_compositionality"] = raw
            result["segment_compositionality"] = bias_corrected(raw, segments.random_score(self.signal_n))
        return result

    def report(self) -> Report:
        report = super().report()
        return report._replace(
            notes=report.notes + checks.notes(self), attachments=lambda: excerpts.attachments(self)
        )
