"""Real processes, real signals, real Orbax."""

import os
import re
import resource
import signal
import socket
import subprocess
import time
from unittest.mock import Mock

import pytest
from support import ROOT, assert_same_numbers, finish, simulate, start

import ilm_jax as ilm

GENERATIONS = 3000
CHAIN = [
    "run",
    "--model=obverter",
    "--bottleneck=40,50",
    "--replicates=12",
    f"--generations={GENERATIONS}",
    "--measure_every=7",
    "--threads=2",
]
OFTEN = "--checkpoint_seconds=0"


@pytest.fixture(scope="module")
def records_without_gap():
    return simulate(
        ilm.Obverter(),
        {"bottleneck": [40, 50]},
        replicates=12,
        generations=GENERATIONS,
        measure_every=7,
        threads=2,
    )


def wait_for(condition, *processes):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        for process in processes:
            assert process.poll() is None, process.communicate()
        time.sleep(0.001)


def saves(out):
    return len(list(out.glob("checkpoints/history/0*.npz")))


def wait_for_saves(count, out, *processes):
    target = saves(out) + count
    wait_for(lambda: saves(out) >= target, *processes)


@pytest.mark.tuned
@pytest.mark.slow
def test_kills_and_signals_lose_nothing(tmp_path, records_without_gap):
    out = tmp_path / "run"
    command = [*CHAIN, OFTEN, f"--out={out}"]

    process = start(*command)
    wait_for_saves(3, out, process)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "Another process is using" in finish(start(*command), 1)
        partial = ilm.load(out)
        assert not partial.attrs["finished"] and 0 < partial["last_generation"].max() < GENERATIONS
        assert_same_numbers(
            partial["stability"],
            records_without_gap["stability"].where(partial["generation"] <= partial["last_generation"]),
        )
        assert "unfinished" in ilm.plot(partial).get_suptitle()
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)

    process = start(*command)
    wait_for_saves(1, out, process)
    wait_for(lambda: any(out.glob("checkpoints/*orbax-checkpoint-tmp*")), process)
    process.kill()
    finish(process, -signal.SIGKILL)

    for number in (signal.SIGINT, signal.SIGTERM):
        process = start(*command)
        wait_for_saves(2, out, process)
        process.send_signal(number)
        output = finish(process, 128 + number)
        assert "Resuming" in output and "Stopped, and saved" in output

    # Moved, by a relative path, and on three devices.
    out.rename(tmp_path / "moved")
    assert "Resuming" in finish(start("run", "--flagfile=moved/flags.txt", "--device_count=3", cwd=tmp_path))
    assert_same_numbers(ilm.load(tmp_path / "moved"), records_without_gap)
    assert not any(tmp_path.rglob("*tmp*")) and not out.exists()


@pytest.mark.tuned
@pytest.mark.slow
def test_a_killed_game_resumes_exactly(tmp_path):
    command = ["game", "--pp=0.5,0.6", "--replicates=4", "--steps=30000", "--threads=2", f"--out={tmp_path}"]
    process = start(*command, OFTEN)
    wait_for_saves(6, tmp_path, process)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "Resuming" in finish(start(*command))
    assert_same_numbers(
        ilm.load(tmp_path),
        simulate(ilm.CategoryGame(), {"pp": [0.5, 0.6]}, replicates=4, steps=30_000, threads=2),
    )


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.tuned
@pytest.mark.slow
def test_a_failed_write_is_reported_and_leaves_the_last_good_state(tmp_path, records_without_gap):
    command = [*CHAIN, f"--out={tmp_path}"]
    process = start(*command, OFTEN)
    wait_for_saves(3, tmp_path, process)
    # Writes now fail part of the way through, as on a full disk.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
    assert "What was saved before is intact" in finish(process, 1)
    assert "Resuming" in finish(start(*command))
    assert_same_numbers(ilm.load(tmp_path), records_without_gap)


@pytest.mark.tuned
@pytest.mark.slow
def test_two_hosts_share_a_scan_stop_together_and_resume_after_a_kill(tmp_path, records_without_gap):
    def start_hosts(*flags):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        shared = [
            *CHAIN,
            *flags,
            f"--out={tmp_path}",
            "--distributed",
            f"--coordinator_address={address}",
            "--process_count=2",
        ]
        return [start(*shared, f"--process_id={host}") for host in range(2)]

    def savers():
        return {int(path.name) % 2 for path in tmp_path.glob("checkpoints/??????")}

    hosts = start_hosts(OFTEN)
    try:
        wait_for(lambda: savers() == {0, 1}, *hosts)
        for host in hosts:
            host.kill()
            host.communicate(timeout=200)

        # Only the signal can make these save.
        hosts, before = (
            start_hosts("--checkpoint_seconds=1000", "--generations=300000"),
            set(tmp_path.glob("checkpoints/??????")),
        )
        assert any("% done" in line for line in hosts[0].stderr)
        hosts[0].terminate()
        assert all("Stopped, and saved" in finish(host, 128 + signal.SIGTERM) for host in hosts)
        assert len(set(tmp_path.glob("checkpoints/??????")) - before) == 2
        assert not ilm.load(tmp_path).attrs["finished"]
        hosts = start_hosts()
        assert all("Resuming" in finish(host) for host in hosts)
    finally:
        for host in hosts:
            host.kill()
    assert_same_numbers(ilm.load(tmp_path), records_without_gap)


@pytest.mark.parametrize(("status", "calls"), [(143, "requeue 77\n"), (0, ""), (1, "")])
def test_the_manuals_slurm_script_requeues_only_when_it_is_stopped(tmp_path, status, calls):
    (script,) = re.findall(r"#!/bin/bash.*?(?=```)", (ROOT / "docs" / "long-runs.md").read_text(), re.DOTALL)
    for name, body in {"srun": f"exit {status}", "scontrol": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "77"}
    outcome = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert (outcome.returncode, outcome.stdout) == (status, calls)


@pytest.mark.parametrize(("visible", "chosen"), [("2", [0]), ("0,1,2,3", None)])
def test_a_slurm_task_that_sees_one_gpu_takes_that_one(monkeypatch, visible, chosen):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: calls.append(options))
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr("ilm_jax.run.hosts._board", Mock())
    monkeypatch.setenv("SLURM_LOCALID", "2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    ilm.Hosts().join()
    assert calls[0]["local_device_ids"] == chosen
