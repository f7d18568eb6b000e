"""The training loop, its checkpoints, and the export of the control step."""
