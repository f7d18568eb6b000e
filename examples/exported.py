import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("policy.onnx")
shapes = {value.name: value.shape for value in session.get_inputs()}
rng = np.random.default_rng(np.random.SeedSequence(0, spawn_key=[1]))  # As load(seed=0) draws.
inputs = {"memory": np.zeros(shapes["memory"], np.float32), "state": np.float32([150, 120])}
for _ in range(30):
    inputs |= {"goal": np.float32([110, 190]), "noise": rng.standard_normal(shapes["noise"], "f")}
    action, inputs["memory"] = session.run(["action", "next_memory"], inputs)
    inputs["state"] = action  # Send the action to your robot, and read its sensors.
