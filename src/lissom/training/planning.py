"""What a new run will do, settled before PyTorch is imported."""

from dataclasses import replace

from lissom.config import TrainConfig
from lissom.data.demonstrations import Demonstrations
from lissom.data.grippers import extend_grippers
from lissom.data.measuring import measure_statistics
from lissom.data.store import Episodes
from lissom.data.units import check_units
from lissom.folder.files import WEIGHTS
from lissom.folder.manifest import Manifest, Provenance
from lissom.training.defaults import (
    compute_default_steps,
    for_acting,
    for_amount,
    for_holdout,
    for_loss,
    resolve_camera_defaults,
)
from lissom.training.fine_tuning import FINE_TUNING_STEPS, fine_tuning_config

_NOTES = 5


def plan_run(
    data: Episodes, config: TrainConfig, parent: Manifest | None, quiet: bool
) -> tuple[Manifest, Demonstrations]:
    if parent:
        config = fine_tuning_config(config, parent.config)
    config = for_holdout(config, [episode.length for episode in data.episodes[: config.episodes]])
    demos = Demonstrations.select(data, config, parent.spec if parent else None, quiet)
    recordings = [r for i, r in enumerate(demos.recordings) if i not in demos.held_out]
    check_units(demos.spec, demos.recordings, parent.statistics if parent else None)
    if parent:
        grippers = extend_grippers(demos.spec.grippers, [r.actions for r in recordings])
        demos = replace(demos, spec=demos.spec.model_copy(update={"grippers": tuple(grippers)}))
    frames = len(demos.training)
    config = for_loss(resolve_camera_defaults(config, demos.spec, frames), frames)
    statistics = measure_statistics(demos, config, parent.statistics if parent else None)
    trained = [recording.fingerprint for recording in recordings]
    steps = config.steps or (
        FINE_TUNING_STEPS if parent else compute_default_steps(demos.spec, len(trained))
    )
    manifest = Manifest(
        spec=demos.spec,
        config=for_acting(config, demos.spec, statistics),
        steps=None if config.minutes else steps,
        data=Provenance(
            sha256=demos.digest(),
            episodes=len(demos.ends),
            frames=len(demos.states),
            held_out=demos.held_out,
            trained=tuple(sorted({*trained, *((parent and parent.data.trained) or ())})),
            parent=parent.files[WEIGHTS] if parent else None,
        ),
        statistics=parent.statistics.extended(statistics) if parent else statistics,
    )
    config = for_amount(manifest.config, frames, bent=manifest.steers_hand and config.warp > 0)
    return manifest.model_copy(update={"config": config}), demos


def summary(demos: Demonstrations, data: Episodes) -> str:
    spec = demos.spec
    used = {*spec.shapes, *(feature.name for feature in spec.actions)}
    unused = [name for name in data.columns if name not in used]
    lines = [
        f"data      {len(demos.ends)} episodes, {len(demos.states)} frames, "
        f"{len(demos.held_out)} episodes held out",
        str(spec),
        f"unused    {'; '.join(unused) or 'nothing'}",
    ]
    if demos.failed:
        lines.append(f"failed    {demos.failed} episodes are left out (--keep-failed)")
    if idle := demos.idle.sum():
        lines.append(f"idle      {idle} frames before the first motion are left out (--keep-idle)")
    if demos.cue_camera:
        lines.append(
            f"cue       {demos.cue_camera} changes before the first motion, so the policy learns "
            "to wait for that (--wait-for-cue=false)"
        )
    lines += [f"note      {note}" for note in data.notes[:_NOTES]]
    if len(data.notes) > _NOTES:
        lines.append(f"note      `lissom inspect` lists {len(data.notes) - _NOTES} more")
    return "\n".join(lines)
