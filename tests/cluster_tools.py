"""What the tests of clusters share: commands in a process of their own, waiting, and comparing stores."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import sim

AWKWARD = 'it\'s a "dir" $HOME `id` 100%j é #1;'

# `skelsim`, held to loopback as the tests' own process is.
_GUARD = f"exec(open({str(Path(__file__).with_name('conftest.py'))!r}).read())"
SKELSIM = [sys.executable, "-c", f"{_GUARD}; from sim.cli.main import main; raise SystemExit(main())"]


def skelsim(*args, status=0, launcher=(), **options):
    """Run a command to its end, check its exit status, and return what it printed."""
    command = [*launcher, *SKELSIM, *map(str, args)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s in vain."
        time.sleep(0.1)
    return result


def watch(cluster, until=lambda: False):
    """Call the watchdog as the runner does."""
    wait_until(lambda: cluster.check() or until())


def samples(store):
    sweep = sim.open_sweep(store)
    return sweep.kernel.values.tobytes() + sweep.diagonal.values.tobytes()


def listening(*processes):
    """Return the addresses, as host:port, on which these processes accept connections."""
    sockets = [found for process in processes for found in process.net_connections()]
    return {f"{found.laddr.ip}:{found.laddr.port}" for found in sockets if found.status == psutil.CONN_LISTEN}


def unshare(*namespaces, setup):
    """Return a launcher that runs a command in new namespaces after `setup`, or skip where they cannot be made."""
    launcher = ["unshare", *namespaces, "sh", "-ec", f'{setup}; exec "$@"', "sh"]
    path = {"PATH": os.environ["PATH"] + ":/usr/sbin"}
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], capture_output=True, env=path).returncode:
        pytest.skip(f"needs the right to run `unshare {' '.join(namespaces)}`")
    return ["env", f"PATH={path['PATH']}", *launcher]
