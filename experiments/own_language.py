"""What becomes of a language from a file? The Gray code is expressive, but not compositional."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    common.folder().mkdir(parents=True, exist_ok=True)
    path = common.folder() / "gray_code.csv"
    ilm.write_language([meaning ^ meaning >> 1 for meaning in range(2**8)], path)
    first = ilm.read_language(path)
    result = common.simulate("run", ilm.SemiSupervised(n=8, initial=first), generations=sized(30, 10))
    ilm.write_language(ilm.last_language(result), common.folder() / "evolved.csv")
    common.save(ilm.plot(result))


if __name__ == "__main__":
    common.start(main)
