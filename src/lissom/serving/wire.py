"""openpi's messages: msgpack maps, with NumPy arrays as maps of their own."""

import os
import re
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from lissom.errors import ConfigError, ServerError

RESET, STEPS_EXECUTED = "reset", "steps_executed"
SEED, DELAY, LAST_ACTION = "lissom/seed", "lissom/delay", "lissom/last_action"
"""Optional fields of a request, beside the observation."""
API_KEY = "LISSOM_API_KEY"

# Decoding holds the interpreter, so a message may not be made of a great many parts.
_LONGEST, _MOST_VALUES = 1024, 32_768
_DTYPE = re.compile(r"[<>|=]?[A-Za-z]{1,8}\d{0,6}")


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_encode)


def unpack(data: bytes) -> dict[Any, Any]:
    """Arrays are read-only views of the message. Nothing is unpickled."""
    left = _MOST_VALUES

    def counted(part: Any) -> Any:
        nonlocal left
        left -= len(part) + 1
        if left < 0:
            raise ValueError(f"it has over {_MOST_VALUES} parts; send large values as arrays")
        return _decode(part) if type(part) is dict else part

    try:
        message = msgpack.unpackb(
            data,
            object_hook=counted,
            list_hook=counted,
            ext_hook=_no_extensions,
            max_array_len=_LONGEST,
            max_map_len=_LONGEST,
        )
    except (ValueError, TypeError, OverflowError) as error:
        reason = str(error) or type(error).__name__
        raise ServerError(f"The message is not valid openpi msgpack ({reason:.200}).") from None
    if not isinstance(message, dict):
        raise ServerError(f"A message must be a map; got {type(message).__name__}.")
    return message


def authorization(api_key: str | None) -> str | None:
    """The header that carries this key, or else the environment's."""
    key = (os.environ.get(API_KEY, "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("The API key must be printable ASCII.")
    return f"Api-Key {key}" if key else None


def _encode(value: object) -> dict[bytes, Any]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufSU":
        if isinstance(value, np.generic):
            return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
        return {
            b"__ndarray__": True,
            b"data": value.tobytes(),
            b"dtype": value.dtype.str,
            b"shape": value.shape,
        }
    raise TypeError(f"a {getattr(value, 'dtype', type(value).__name__)} cannot be sent")


def _decode(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        dtype, shape = _dtype(fields.get(b"dtype")), fields.get(b"shape")
        if not isinstance(shape, list) or min(shape, default=0) < 0:
            raise ValueError("an array has no valid shape")
        return np.frombuffer(fields.get(b"data"), dtype).reshape(shape)  # type: ignore[arg-type]
    if b"__npgeneric__" in fields:
        dtype, data = _dtype(fields.get(b"dtype")), fields.get(b"data")
        if not isinstance(data, str | bytes if dtype.kind in "SU" else int | float):
            raise ValueError(f"a scalar of {dtype} holds {type(data).__name__}")
        return dtype.type(data)
    return fields


@lru_cache(64)
def _dtype(name: object) -> np.dtype[Any]:
    if not (isinstance(name, str) and _DTYPE.fullmatch(name) and np.dtype(name).kind in "biufSU"):
        raise ValueError(f"the dtype {name!r:.40} is not numbers or text")
    return np.dtype(name)


def _no_extensions(code: int, data: bytes) -> None:
    raise ValueError(f"it has the extension type {code}")
