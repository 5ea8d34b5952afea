"""Whether this is the code of a release, or code that someone has since edited.

`make stamp` records a checksum of the source in `release.txt`. It is for releases only: a clone that is
stamped after an edit passes its runs off as those of the published models.
"""

import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import ilm_jax

PACKAGE = Path(ilm_jax.__file__).parent
STAMP = PACKAGE / "release.txt"
_INSTALLED = (
    str(PACKAGE),
    "<frozen",
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)


def is_unedited() -> bool:
    """True if the source is as it was stamped, and no script has replaced one of its functions."""
    return _source_is_stamped() and not is_patched()


def is_patched() -> bool:
    return not all(file.startswith(_INSTALLED) for file in _files_of_functions())


def stamp() -> str:
    return STAMP.read_text(encoding="utf-8").strip()


def checksum(package: Path = PACKAGE) -> str:
    """Of the source files' names and text. Git may change their line endings, so those do not count."""
    files = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    total = hashlib.sha256()
    # Editors leave hidden copies and locks beside a file.
    for name in sorted(name for name in files if "/." not in f"/{name}"):
        total.update(b"\0".join([name.encode(), files[name].read_bytes().replace(b"\r\n", b"\n"), b""]))
    return total.hexdigest()[:16]


@functools.cache
def _source_is_stamped() -> bool:
    return checksum() == stamp()


def _files_of_functions() -> Iterator[str]:
    """Where each function in the package's modules, and each method of its classes, was written."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("ilm_jax.")]
    members = [member for module in modules for member in list(vars(module).values())]
    names = {module.__name__ for module in modules}
    for kind in {member for member in members if inspect.isclass(member) and member.__module__ in names}:
        # Python writes the other special methods of a dataclass, in no file.
        members += [member for name, member in vars(kind).items() if name[:2] != "__" or name == "__call__"]
    for member in members:
        if isinstance(member, property):
            member = member.fget
        while member is not None and (callable(member) or isinstance(member, classmethod)):
            if inspect.isfunction(member):
                yield member.__code__.co_filename
            member = member.func if isinstance(member, functools.partial) else _wrapped(member)


def _wrapped(function: object) -> object:
    return None if inspect.isclass(function) else getattr(function, "__wrapped__", None)


if __name__ == "__main__":
    print(checksum())
