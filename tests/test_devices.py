"""What can be checked of other devices on a CPU. `test_cuda.py` has the rest."""

import pytest
import torch
from kinds import KINDS, planned
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lissom
from lissom.control import backends
from lissom.devices import chosen
from lissom.nets.model import FlowModel
from lissom.training.batches import Batches
from lissom.training.footage import Footage, ResidentFootage
from lissom.training.losses import Loss


class NoHostArrays(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        tensors = [x for x in tree_leaves([arguments, options]) if isinstance(x, torch.Tensor)]
        assert all(x.is_meta or not x.ndim for x in tensors), function
        return function(*arguments, **options or {})


@pytest.mark.parametrize("kind", KINDS)
def test_a_loss_never_touches_the_host_so_a_graph_can_hold_it(kind):
    """The meta device has no values, so reading one back fails too."""
    manifest, demos = planned(kind)
    model = FlowModel(manifest.spec, manifest.config, manifest.statistics).to("meta")
    batch = Batches(demos, manifest).draw(demos.training, 16).to("meta")
    with torch.device("meta"):
        loss = Loss(manifest, demos)
        with NoHostArrays():
            loss(model, batch, True, model)[0].backward()
    assert model.encoder.layers[0].weight.grad.is_meta


@pytest.mark.parametrize("kind", ["cameras", "clouds"])
def test_batches_are_the_same_however_frames_are_held(kind, monkeypatch):
    manifest, demos = planned(kind)
    holders, drawn = [Footage(demos), ResidentFootage(demos, torch.device("cpu"))], []
    monkeypatch.setattr("lissom.training.footage._CACHED", 0)
    for footage in (*holders, Footage(demos)):
        torch.manual_seed(0)
        drawn.append(vars(Batches(demos, manifest, footage).draw(demos.training, 44)))
    torch.testing.assert_close(drawn[1:], [drawn[0]] * 2, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_training_takes_a_gpu_unless_told_otherwise(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert chosen("auto") == "cpu"
    assert chosen(expected) == expected
    monkeypatch.delenv("LISSOM_DEVICE")
    assert chosen("auto") == expected


def test_a_missing_or_unknown_device_is_named(reach_zarr, reach_policy, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(lissom.ConfigError, match="device is cuda, and PyTorch finds only"):
        lissom.train(reach_zarr, tmp_path, device="cuda", quiet=True)
    with pytest.raises(lissom.ConfigError, match="device is cuda, and PyTorch finds only"):
        lissom.load(reach_policy, device="cuda")
    with pytest.raises(lissom.ConfigError, match="device is 'tpu'"):
        lissom.train(reach_zarr, tmp_path, device="tpu", quiet=True)
    monkeypatch.setenv("LISSOM_DEVICE", "gpu")
    with pytest.raises(lissom.ConfigError, match="LISSOM_DEVICE is 'gpu'"):
        lissom.load(reach_policy)


@pytest.mark.parametrize(
    ("cpu", "gpu", "expected"),
    [(1e-3, 3e-4, "cuda"), (3e-4, 1e-3, "cpu"), (1e-3, None, "cpu"), (5e-5, 1e-5, "cpu")],
    ids=["faster", "slower", "full", "not worth asking"],
)
def test_load_takes_the_faster_device(reach_policy, monkeypatch, cpu, gpu, expected):
    def open_cuda(files):
        if gpu is None:
            raise lissom.ConfigError("The GPU cannot run this policy.")
        return stand_in

    def stand_in(buffers):
        return lambda: None

    monkeypatch.delenv("LISSOM_DEVICE")
    monkeypatch.setattr(backends, "_has_driver", lambda: True)
    monkeypatch.setattr(backends, "_open_cuda", open_cuda)
    monkeypatch.setattr(backends, "_seconds", lambda bind, _: gpu if bind is stand_in else cpu)
    assert lissom.load(reach_policy).device == expected
    assert lissom.load(reach_policy, device="cpu").device == "cpu"
