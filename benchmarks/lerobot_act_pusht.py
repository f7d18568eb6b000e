"""Train LeRobot's ACT on Push-T's keypoints for some minutes on one thread, and score it.

    PEER_PYTHON benchmarks/lerobot_act_pusht.py pusht_cchi_v7_replay.zarr

That Python needs LeRobot and Lissom. ACT has its default size, optimiser and batch. It reads its
batches from memory, and plans 16 actions to execute 8, which trains faster than its default 100.
"""

import time
from pathlib import Path

import cyclopts
import numpy as np
import torch
import zarr
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy

import lissom
from lissom.config import TEST_SEED
from lissom.evaluation.intervals import mean_interval
from lissom.evaluation.results import figure
from lissom.tasks.lerobot_names import ROBOT, SCENE

BATCH, CHUNK, EXECUTED = 8, 16, 8


def main(pusht_zarr: Path, *, minutes: float = 50, episodes: int = 500) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    store = zarr.open(pusht_zarr, mode="r")
    data = named({key: store["data"][key][:] for key in ("state", "keypoint")})
    data["action"] = torch.tensor(store["data/action"][:])
    scales = {key: torch.std_mean(values, 0) for key, values in data.items()}

    def scaled(batch: dict) -> dict:
        return {key: (values - scales[key][1]) / scales[key][0] for key, values in batch.items()}

    config = ACTConfig(
        input_features={
            ROBOT: PolicyFeature(FeatureType.STATE, (2,)),
            SCENE: PolicyFeature(FeatureType.ENV, (21,)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (2,))},
        chunk_size=CHUNK,
        n_action_steps=EXECUTED,
        device="cpu",
    )
    policy = ACTPolicy(config)
    steps = train(policy, scaled(data), store["meta/episode_ends"][:], minutes)

    envs = [lissom.find_task("pusht").make() for _ in range(episodes)]
    seen = [env.reset(seed=TEST_SEED + i)[0] for i, env in enumerate(envs)]
    scores, running = np.zeros(episodes), set(range(episodes))
    while running:
        batch = scaled(named({key: np.array([s[key] for s in seen]) for key in seen[0]}))
        actions = policy.select_action(batch) * scales["action"][0] + scales["action"][1]
        for i in list(running):
            seen[i], reward, solved, over, _ = envs[i].step(actions[i].numpy())
            scores[i] = max(scores[i], reward)
            running -= {i} if solved or over else set()
    score = figure(scores.mean(), ".3f", mean_interval(scores.tolist()))
    print(f"{steps} steps: {score}, {(scores == 1).mean():.0%}")


def named(frames: dict) -> dict:
    """The inputs that Lissom's policy gets, under LeRobot's names."""
    state, keypoints = (torch.tensor(frames[key]).float() for key in ("state", "keypoint"))
    return {ROBOT: state[:, :2], SCENE: torch.cat([keypoints.flatten(1), state[:, 2:]], dim=1)}


def train(policy: ACTPolicy, data: dict, ends: np.ndarray, minutes: float) -> int:
    preset = policy.config.get_optimizer_preset()
    optimiser, steps = preset.build(policy.get_optim_params()), 0
    last = torch.tensor(np.repeat(ends - 1, np.diff(ends, prepend=0)))[:, None]
    deadline = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        now = torch.randint(len(last), (BATCH,))
        chunk = now[:, None] + torch.arange(CHUNK)
        batch = {key: data[key][now] for key in (ROBOT, SCENE)}
        batch["action"] = data["action"][chunk.minimum(last[now])]
        optimiser.zero_grad()
        policy(batch | {"action_is_pad": chunk > last[now]})[0].backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), preset.grad_clip_norm)
        optimiser.step()
        steps += 1
    return steps


if __name__ == "__main__":
    cyclopts.run(main)
