"""What the results of the image model keep of its data, and how its agents speak again."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import xarray as xr

from ilm_jax.images.data import Images
from ilm_jax.images.excerpts import EXCERPT, read_excerpt
from ilm_jax.images.model import ImageModel
from ilm_jax.iterated.speakers import Speaker, speaker_of
from ilm_jax.results.selection import attachment

_SPEECH_SETTINGS = ("signal_n", "alphabet", "hidden", "depth", "activation", "thought", "word_hidden")


def images_of(point: xr.Dataset) -> Images | None:
    """The meanings' facts and prototypes, with a few examples, if these results are of images."""
    text = attachment(point, EXCERPT)
    return None if text is None else read_excerpt(text)


def image_speaker(images: Images, settings: Mapping[str, object]) -> Speaker:
    sizes = {name: settings[name] for name in _SPEECH_SETTINGS}
    model = ImageModel(images=images, bottleneck=1, pairs=1).replace(**sizes)
    return speaker_of(model)._replace(
        draw=lambda agent, signals: np.asarray(model.draw(agent, jnp.asarray(signals)))
    )
