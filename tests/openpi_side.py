"""Run by a Python that has openpi-client: URL, the broker's horizon, a goal and a start."""

import json
import sys

import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

url, horizon, goal, position = json.loads(sys.argv[1])
policy = ActionChunkBroker(WebsocketClientPolicy(url, api_key="secret"), horizon)
position, actions = np.array(position), []
for _ in range(24):
    observation = {"observation/state": position, "goal": np.array(goal), "prompt": "Reach."}
    actions.append(policy.infer(observation)["actions"].tolist())
    position = position + 0.8 * (actions[-1] - position)
print(json.dumps(actions))
