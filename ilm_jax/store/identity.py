"""The one rule by which two runs are known to be of the same model, for resuming and for pooling.

Equal digests mean the same model. So does a built-in model of unedited releases on both sides, unless the
digests differ and no change of release, library, platform, kernel or scan explains it.
"""

from dataclasses import dataclass

from ilm_jax.compiling.fingerprint import is_readable


@dataclass
class Identity:
    """What the code computed for some points of a scan, when they were stacked into one program."""

    ids: list[int]
    digests: dict[str, str]
    """One for each traced function, and under "stack" one of the numeric settings that those read."""
    platform: str
    kernel: str
    versions: dict[str, str]
    release: str
    """The release's stamp, if the model was a built-in one and unedited. Otherwise it is empty."""
    settings: list[str]
    """The names of those that the model had."""
    given: list[str]
    """The names of those that were not left at their defaults."""


def difference(old: Identity, new: Identity, model: str, same_points: bool) -> str | None:
    """What keeps two from being known as the same model, or None if they are.

    Points that were stacked with others may have had other padding, and so other digests.
    """
    changed = [part for part, digest in new.digests.items() if old.digests.get(part) != digest]
    # An edit to a function may change which numbers it uses, so the stack is named only if it is alone.
    changed = [part for part in changed if part != "stack"] or (changed if same_points else [])
    digests = [*old.digests.values(), *new.digests.values()]
    is_comparable = old.digests and new.digests and all(map(is_readable, digests))
    if is_comparable and not changed:
        return None

    before, now = _circumstances(old), _circumstances(new)
    causes = [f"{name} ({before.get(name)} to {now[name]})" for name in now if before.get(name) != now[name]]
    causes += ["the other points of the scan"] * (not same_points)
    # Where nothing explains other digests, someone has changed a constant or one of JAX's options.
    if old.release and new.release and (causes or old.release != new.release or not is_comparable):
        return None

    parts = f"the {_listing(changed)} of {model}"
    if not (old.digests and new.digests):
        return f"there is no digest of {model}'s earlier code to compare"
    if not is_comparable:
        return f"{model} has a callback, or another operation whose code cannot be compared"
    if causes:
        return f"{parts} changed, by an edit or with {_listing(causes)}"
    return f"an edit has changed {parts}"


def _listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _circumstances(identity: Identity) -> dict[str, str]:
    """What can change a trace, other than an edit."""
    versions = {
        name.removesuffix("_version").replace("_", "-"): version
        for name, version in identity.versions.items()
    }
    return versions | {"platform": identity.platform, "kernel": identity.kernel}
