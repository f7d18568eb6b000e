"""Exercise `LeRobotArm` on LeRobot's own drivers, and print the outcomes as JSON.

Run it with a Python that has LeRobot, in an empty directory.
"""

import json
import threading
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import zmq
from feetech import Servos
from lerobot.robots.yam_follower import yam_follower
from lerobot.robots.yam_follower.mit_control import MotorStates

from lissom.robots.lerobot import LeRobotArm

IDENTITY = {"id": "arm", "calibration_dir": "."}


def close_bimanual_so101(**options):
    """Return whether each arm still has torque."""
    arms = {"left": Servos(Path()), "right": Servos(Path())}
    for side, servos in arms.items():
        Path(f"arm_{side}.json").write_text(Path("arm.json").read_text())
        options[f"{side}_arm_config"] = {"port": servos.port}
    LeRobotArm.open("bi_so_follower", None, IDENTITY | options).close()
    return [servos.holding for servos in arms.values()]


class YamBus:
    """Seven motors that are at once where they are sent."""

    motor_names = yam_follower.MOTOR_NAMES

    def __init__(self):
        self.position, self.enabled, self.release_position = np.zeros(7), False, None

    def connect(self):
        pass

    set_mit_mode = disconnect = connect

    def can_timeouts(self):
        return dict.fromkeys(self.motor_names, 1)

    def read_states(self):
        return MotorStates(self.position.copy(), np.zeros(7), np.zeros(7))

    def enable_torque_at(self, hold):
        self.enabled = True

    def send_mit(self, motor, command):
        self.position[self.motor_names.index(motor)] = command.position

    def disable_torque(self):
        if self.enabled:
            self.enabled, self.release_position = False, np.degrees(self.position[:6]).tolist()


def lift_and_close_bimanual_yam():
    """Lift an arm in degrees and one in radians. Return where each loses torque, in degrees."""
    buses = {"left": YamBus(), "right": YamBus()}
    gripper = {"id": 7, "drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": 90}
    options = dict(IDENTITY)
    for side in buses:
        Path(f"arm_{side}.json").write_text(json.dumps({"gripper": gripper}))
        options[f"{side}_arm_config"] = {
            "port": side,
            "gravity_compensation": False,
            "use_degrees": side == "left",
            "feedback_timeout_s": 5,
        }
    with (
        patch.object(yam_follower, "require_package"),
        patch.object(yam_follower, "_YamMotorsBus", lambda port, _: buses[port]),
        closing(LeRobotArm.open("bi_yam_follower", None, options)) as robot,
    ):
        target = np.zeros(14)
        target[[1, 8]] = 8, np.radians(8)
        while min(bus.position[1] for bus in buses.values()) < np.radians(7.9):
            robot.send(target)
            time.sleep(0.02)
        speed = robot.arm.limit("speed")[[1, 8]].tolist()
        groups = [robot.arm.build_schema().get_group(index) for index in (1, 6, 8)]
    schema = [(group.quantity, group.unit) for group in groups]
    return {
        "schema": schema,
        "speed": speed,
        "release": [bus.release_position for bus in buses.values()],
    }


def silence_lekiwi_host():
    """Return the reading's age with a live host and after a second of silence."""
    context, host_stopped = zmq.Context(), threading.Event()
    observations, commands = context.socket(zmq.PUSH), context.socket(zmq.PULL)
    ports = {
        "port_zmq_observations": observations.bind_to_random_port("tcp://127.0.0.1"),
        "port_zmq_cmd": commands.bind_to_random_port("tcp://127.0.0.1"),
    }

    def publish_observations():
        while not host_stopped.wait(0.02):
            observations.send_json({"_cams": [], "arm_shoulder_pan.pos": 5.0})

    (host := threading.Thread(target=publish_observations, daemon=True)).start()
    options = IDENTITY | ports | {"id": "kiwi", "cameras": {}}
    with closing(LeRobotArm.open("lekiwi_client", "127.0.0.1", options)) as robot:
        reading = robot.observe()
        result = {"pan": reading.pose[0], "live_age": time.monotonic() - reading.time}
        robot.send(np.arange(9.0))
        result["command"] = commands.recv_json()["x.vel"]
        host_stopped.set()
        host.join()
        context.destroy(linger=0)
        robot.observe()
        time.sleep(1)
        timestamp = robot.observe().time
        result["silent_age"] = time.monotonic() - timestamp
        robot.send(np.zeros(9))  # It cannot be delivered, and must not block `close`.
    return result


if __name__ == "__main__":
    outcomes = {
        "default_torque": close_bimanual_so101(),
        "disabled_torque": close_bimanual_so101(disable_torque_on_disconnect=True),
        "yam": lift_and_close_bimanual_yam(),
        "lekiwi": silence_lekiwi_host(),
    }
    print(json.dumps(outcomes))
