"""Cells that hold lists, as Python, NumPy, PyTorch and R print them, or as bare numbers."""

import ast
import contextlib
import re
from collections.abc import Iterable

from ilm_jax.languages.cells import whole_number

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OPENING = r"(?:tensor|array|c)?[\[(]"
_LIST = re.compile(rf"{_OPENING}(?!.*\.\.\.).*[\])]|{_NUMBER}(?:[\s,;]+{_NUMBER})*+[,;]?|", re.DOTALL)
# One number is a word of digits, and [pata] is a word in phonetic brackets.
_SURELY_LIST = re.compile(
    rf"{_OPENING}(?=[\s\[(]*(?:{_NUMBER}|{_QUOTED}|True|False)[\s,\])]|.*,).*[\])]"
    rf"|{_NUMBER}(?:[\s,;]+{_NUMBER})++[,;]?",
    re.DOTALL,
)
_BETWEEN_ITEMS = r"[\s,;\[\]()]+|(?:np\.\w+|tensor|array|c)\(|(?:dtype|device|grad_fn)=[^,)]*"
_ITEM = re.compile(rf"(?:{_BETWEEN_ITEMS})*+({_QUOTED}|[^\s,;\[\]()]*)")
_PLAIN = re.compile(r"[\d\s,\[\]]*")


def are_lists(labels: Iterable[str]) -> bool:
    """
    >>> are_lists(["13", "13 7"]), are_lists(["('ka',)"]), are_lists(["0101", "[pata]"])
    (True, True, False)
    """
    return any(map(_SURELY_LIST.fullmatch, labels))


def is_list(label: str) -> bool:
    """In a column of lists, so is a blank or a lone number. One that was cut short with dots is not."""
    return bool(_LIST.fullmatch(label))


def items(label: str) -> list[str]:
    """As they are written, and with any inner lists joined.

    >>> items("[13  7]"), items("tensor([[1., 0.], [0., 1.]], dtype=torch.float16)"), items("('a, b', 2)")
    (['13', '7'], ['1.', '0.', '0.', '1.'], ["'a, b'", '2'])
    """
    if _PLAIN.fullmatch(label):
        return label.replace(",", " ").replace("[", " ").replace("]", " ").split()
    return list(filter(None, _ITEM.findall(label)))


def value_of(item: str) -> str:
    """An item without its quotes, and with a whole number written in one way.

    >>> [value_of(item) for item in ("'ka'", "1.", "1.000e+01", "0.5", "007")]
    ['ka', '1', '10', '0.5', '007']
    """
    if re.fullmatch(_QUOTED, item):
        with contextlib.suppress(SyntaxError):
            return ast.literal_eval(item)
    return whole_number(item)
