"""Both ends of openpi's protocol, on loopback ports that the tests open themselves."""

import threading
from contextlib import contextmanager, suppress

import numpy as np
from arms import HOME, pictures
from PIL import Image, ImageOps
from websockets import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from lissom.serving.wire import pack, unpack


@contextmanager
def raw(url, **options):
    """A connection that sends whatever it is given, and returns the reply."""
    with connect(url, proxy=None, close_timeout=0, **options) as connection:
        connection.recv(20)

        def ask(message):
            connection.send(pack(message) if isinstance(message, dict) else message)
            reply = connection.recv(20)
            return reply if isinstance(reply, str) else unpack(reply)["actions"]

        ask.connection = connection
        yield ask


@contextmanager
def foreign(answer, stall=None):
    """A server that knows nothing of Lissom, as openpi's does."""

    def converse(connection):
        connection.send(pack({}))
        if stall and stall.wait(20):
            return
        with suppress(ConnectionClosed):
            for message in connection:
                reply = answer(unpack(message))
                connection.send(reply if isinstance(reply, str) else pack({"actions": reply}))

    with serve(converse, "127.0.0.1", 0, max_size=None, close_timeout=0, max_queue=1) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{running.socket.getsockname()[1]}"


def pad_frame(frame):
    return np.asarray(ImageOps.pad(Image.fromarray(frame), (224, 224), Image.Resampling.BILINEAR))


def build_openpi_request(client):
    """The stand-in arm's observation, as openpi's client for that platform sends one."""
    top, wrist = map(pad_frame, pictures().values())
    if client == "aloha":
        frames = {"cam_high": top, "wrist": wrist, "cam_low": top}
        return {"state": HOME, "images": {k: v.transpose(2, 0, 1) for k, v in frames.items()}}
    if client == "libero":
        values = {"state": HOME, "image": top, "wrist_image": wrist}
    else:
        values = {"joint_position": HOME[:5], "gripper_position": HOME[5:]}
        values |= {"exterior_image_1_left": top, "wrist_image_left": wrist}
    return {f"observation/{key}": value for key, value in values.items()} | {"prompt": "Pick."}
