"""A Relu device that misbehaves as a process: `options = {fault = "chatter"}`.

Every fault stops by itself, well short of harming the machine.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

_hoard = []


def spike():
    np.ones(120 << 20, np.uint8)


def leak():
    _hoard.append(np.ones(10 << 20, np.uint8))


def child_spike():
    subprocess.run([sys.executable, "-S", "-c", "b'x' * (250 << 20)"], check=True)


def chatter():
    for _ in range(1000):
        os.write(1, b"chatter " * 8192)
    Path("log-bytes").write_text(str(os.fstat(1).st_size))
    os.write(2, b"last words")
    os.abort()


def daemon():
    """Its parent ends at once, and it has a session of its own."""
    command = ["sh", "-c", "sleep 60 & echo $! >> daemons"]
    subprocess.run(command, start_new_session=True, check=True)


def daemon_and_abort():
    daemon()
    os.abort()


def hang():
    daemon()
    time.sleep(40)


class Prepared:
    def __init__(self, fault):
        self.fault = globals().get(fault, lambda: None)

    def run(self, inputs):
        self.fault()
        return [np.maximum(inputs[0], 0)]


def prepare(model, device="CPU", fault=""):
    return Prepared(fault)
