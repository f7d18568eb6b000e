"""Drive the Franka adapter against franky-sim, and print what happened as JSON.

The simulator binds every interface, so this runs only where there is just loopback:
unshare --map-root-user --net python franka_side.py
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing, suppress

import numpy as np
from arms import replaying, sweeps

import lissom
from lissom.robots.franka import Franka

HOST = "127.0.0.1"


class Watched(Franka):
    """Keeps what it senses, and is interrupted once its first joint passes a position."""

    interrupt_position = np.inf

    def start(self, motion):
        super().start(motion)
        self.seen = []

    def observe(self):
        reading = super().observe()
        getattr(self, "seen", []).append(reading.pose)
        if reading.pose[0] > self.interrupt_position:
            raise KeyboardInterrupt
        return reading


def play(swing, grip=None, interrupt_offset=np.inf, **options):
    with closing(Watched(HOST, realtime=False, **options)) as arm:
        home = arm.observe().pose
        arm.interrupt_position = home[0] + interrupt_offset
        data = sweeps(home, np.array(swing), None, grip, ticks=150)
        interrupted = True
        with suppress(KeyboardInterrupt):
            lissom.run(replaying(data), arm, seconds=3, timeout=3, quiet=True)
            interrupted = False
        seen, arm.interrupt_position = np.array(arm.seen) - home, np.inf
        time.sleep(0.5)
        stopped = arm.observe()
        time.sleep(0.3)
        end = arm.observe()
        wanted = data.episodes[0].tracks["action"].read() - home
        return {
            "interrupted": interrupted,
            "farthest": abs(seen).max(0).tolist(),
            "wanted": abs(wanted).max(0).tolist(),
            "end": (end.pose - home).tolist(),
            "drift": abs(end.pose - stopped.pose)[:6].max(),
            "gripper": end.pose[-1],
            "in_control": arm._robot.is_in_control,
        }


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as sock:  # As `ip link set lo up` does.
        fcntl.ioctl(sock, 0x8914, struct.pack("16sH22x", b"lo", 0x41))
    command = [
        sys.executable,
        "-u",
        "-c",
        "from franky_sim.run_server import main; main()",
        "-s",
        "mujoco",
    ]
    with subprocess.Popen([*command, "--hostname", HOST], stdout=subprocess.PIPE, text=True) as sim:
        try:
            next(line for line in sim.stdout if "Ctrl+C" in line)
            time.sleep(0.5)
            joints = [0.3, 0.2, -0.2, 0.3, 0.2, -0.2, 0.3]
            results = {
                "joints": play([*joints, 0], grip=(0, 1), gripper=(1, 0)),
                "cartesian": play(
                    [0.06, 0.08, 0.05, 0, 0, 0.3], space="cartesian", orientation="euler"
                ),
                "interrupted": play(joints, interrupt_offset=0.05),
            }
        finally:
            sim.kill()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
