"""With an encoder alone, the language collapses to a few signals."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    result = common.simulate("run", ilm.OneWay(n=8, bottleneck=75), generations=sized(50, 8))
    common.save(ilm.plot(result))


if __name__ == "__main__":
    common.start(main)
