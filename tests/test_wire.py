"""The codec, against openpi's layout spelt out by hand and against arbitrary input."""

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps

import lissom
from lissom.serving.wire import pack, unpack

DTYPES = (
    nps.boolean_dtypes()
    | nps.integer_dtypes()
    | nps.unsigned_integer_dtypes()
    | nps.floating_dtypes()
)
ARRAYS = nps.arrays(DTYPES, nps.array_shapes(min_dims=0, min_side=0))


def array(**changes):
    fields = {"__ndarray__": True, "data": b"\0" * 8, "dtype": "<f4", "shape": [2]} | changes
    return {key.encode(): value for key, value in fields.items()}


def test_the_layout_is_openpis():
    message = {"a": np.zeros(2, "<f4"), "b": np.float32(1.5)}
    scalar = {b"__npgeneric__": True, b"data": 1.5, b"dtype": "<f4"}
    assert msgpack.unpackb(pack(message)) == {"a": array(), "b": scalar}
    assert unpack(pack(message))["b"].dtype == np.float32


@given(st.dictionaries(st.text(), ARRAYS, max_size=3), st.text())
def test_arrays_come_back_the_same(arrays, text):
    sent = {name: values.T for name, values in arrays.items()}
    received = unpack(pack({"nested": sent, "prompt": text}))
    assert received["prompt"] == text
    for name, values in sent.items():
        np.testing.assert_array_equal(received["nested"][name], values, strict=True)


JUNK = st.recursive(
    st.none()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.binary(max_size=8)
    | st.text(max_size=4)
    | st.sampled_from(
        ["<f4", "|O", "|V8", "<U2", "S0", "i4,i4", "<c8", "<M8[s]", "|u1", 0, 1, 2, 8]
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
FORGED = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys([b"__ndarray__", b"__npgeneric__", b"data", b"dtype", b"shape"], JUNK),
).map(lambda fields: msgpack.packb({"x": fields}))
VALID = pack({"state": np.arange(3.0), "n": np.int8(1), "prompt": "go"})
DAMAGED = st.builds(
    lambda at, junk, cut: VALID[:at] + junk + VALID[at + cut :],
    st.integers(0, len(VALID)),
    st.binary(max_size=3),
    st.integers(0, 200),
)


@given(st.binary() | FORGED | DAMAGED)
@settings(max_examples=600)
def test_any_bytes_give_plain_data_or_a_refusal(data):
    try:
        message = unpack(data)
    except lissom.ServerError:
        return
    assert all(
        getattr(value, "dtype", np.dtype(int)).kind in "biufSU" for value in message.values()
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (array(dtype="|O"), "not numbers or text"),
        (array(dtype="object"), "not numbers or text"),
        (array(shape=[2**40]), "reshape"),
        (array(shape=[-1]), "no valid shape"),
        (array(data=None), "bytes-like"),
        ([[[0] * 500] * 500] * 3, "send large values as arrays"),
        (list(range(5000)), "exceeds max_array_len"),
        (msgpack.ExtType(1, b"x"), "extension"),
    ],
)
def test_a_bad_value_is_named(value, message):
    with pytest.raises(lissom.ServerError, match=message):
        unpack(msgpack.packb({"x": value}))


def test_objects_are_not_sent():
    with pytest.raises(TypeError, match="object cannot be sent"):
        pack({"x": np.array([None])})
