"""Reading what XLA has compiled for a GPU: its kernels' machine code, and its launches and waits."""

import re
import subprocess
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_LAUNCHED = {"fusion", "custom-call", "sort", "copy", "copy-start", "async-start", "fusion-start"}


class Kernel(NamedTuple):
    name: str
    warps: int
    registers: int
    spilled_bytes: int
    binary: Path


class Work(NamedTuple):
    launches: int
    waits: int
    """Times that the host stops for a flag from the device. A loop of unknown length counts as one turn."""


def assemble(ptx: Path) -> Iterator[Kernel]:
    """The kernels in a file of PTX, as NVIDIA's assembler reports them."""
    text = ptx.read_text()
    (target,) = re.findall(r"^\.target (\w+)", text, re.MULTILINE)
    threads = max(map(int, re.findall(r"\.(?:req|max)ntid (\d+)", text)), default=0)
    binary = ptx.with_suffix(".cubin")
    report = _nvidia("ptxas", "--verbose", f"--gpu-name={target}", ptx, "--output-file", binary).stderr
    for entry in report.split("Compiling entry function '")[1:]:
        (registers,) = re.findall(r"Used (\d+) registers", entry)
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", entry)))
        yield Kernel(entry.split("'")[0], threads // 32, int(registers), spilled, binary)


def disassemble(kernel: Kernel) -> str:
    return _nvidia("nvdisasm", "--print-code", kernel.binary).stdout


def inner_loop_length(assembly: str) -> int:
    """The machine instructions in the longest loop that holds no other."""
    labels, loops, count = {}, [], 0
    # Rare paths come after the exit, and their jumps back are not loops.
    for line in re.split(r"\*/ +EXIT", assembly)[0].splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = count
        count += bool(re.match(r"\s+/\*[0-9a-f]{4,}\*/", line))
        if (jump := re.search(r" BRA .*\((\.L_\w+)\)", line)) and jump[1] in labels:
            loops.append((labels[jump[1]], count))
    return max(stop - start for start, stop in loops if sum(start <= a and b <= stop for a, b in loops) == 1)


class Schedule:
    """An optimised HLO module of the driver's. Its scopes "stepping" and "measuring" mark the parts."""

    def __init__(self, text: str):
        found = re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
        self._lines = {name: body.splitlines() for name, body in found}

    def stepping(self) -> Work:
        """One turn of the loop over a span's steps: a step, or a block of them."""
        return self._inside("stepping/while", "while")

    def measuring(self) -> Work:
        return self._inside("measuring/cond", "conditional")

    def _inside(self, scope: str, operation: str) -> Work:
        lines = (line for body in self._lines.values() for line in body if f'/{scope}"' in line)
        (line,) = (line for line in lines if _operation(line) == operation)
        return self._longest_called(line)

    def _longest_called(self, line: str) -> Work:
        (callees,) = re.findall(
            r"(?:body|true_computation|branch_computations|to_apply)=(.*?)(?:, metadata|$)", line
        )
        works = [self._work(name) for name in re.findall(r"%([\w.-]+)", callees) if name in self._lines]
        return Work(*map(max, zip(*works, strict=True)))

    def _work(self, computation: str) -> Work:
        launches = waits = 0
        for line in self._lines[computation]:
            operation = _operation(line)
            launches += operation in _LAUNCHED
            if operation in ("while", "conditional", "call"):
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                turns, inner = int(known[1]) if known else 1, self._longest_called(line)
                launches += turns * inner.launches
                waits += turns * inner.waits + (operation != "call" and not known)
        return Work(launches, waits)


def _operation(line: str) -> str:
    return re.findall(r" ([a-z][\w-]*)\(", line)[0]


def _nvidia(tool: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    path = next(Path(sysconfig.get_path("purelib"), "nvidia").glob(f"*/bin/{tool}"), tool)
    return subprocess.run([path, *arguments], capture_output=True, text=True, check=True)
