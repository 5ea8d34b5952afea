"""What results keep of their images, so that their agents can speak and be drawn without the data."""

import base64
import io
from typing import Any

import numpy as np

from ilm_jax.images.data import Images
from ilm_jax.iterated import speakers
from ilm_jax.model import Model

EXCERPT = "images"
_EXAMPLES = 10


def attachments(chain: Any) -> dict[str, str]:
    """The prototypes and a few examples; and, if the networks are a user's, their way of speaking."""
    text = _write(chain.meaning_space.data)
    # The exported program would otherwise hold all the data.
    speaker = Model.replace(chain, images=read_excerpt(text))
    return {EXCERPT: text, **speakers.attachments(speaker, type(chain).draw)}


def read_excerpt(text: str) -> Images:
    """Each meaning has its prototype as a first example, and a few have a real one as a second."""
    with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as stored:
        prototypes, facts = stored["prototypes"], stored["facts"]
        images = np.concatenate([prototypes, stored["examples"]])
        return Images(images, np.concatenate([facts, facts[stored["meanings"]]]), prototypes)


def real_examples(excerpt: Images) -> np.ndarray:
    """Their codes."""
    return (excerpt.starts[excerpt.counts > 1] + 1).astype(np.uint32)


def _write(data: Images) -> str:
    # Evenly spaced meanings would share their last facts.
    meanings = np.sort(np.random.RandomState(0).permutation(len(data.facts))[:_EXAMPLES])
    examples, file = data.rows[data.starts[meanings]].reshape(-1, *data.shape), io.BytesIO()
    np.savez_compressed(
        file, prototypes=data.prototypes, facts=data.facts, examples=examples, meanings=meanings
    )
    return base64.b64encode(file.getvalue()).decode()
