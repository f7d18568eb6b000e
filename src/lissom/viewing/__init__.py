"""Show what a policy sees and plans, in a rollout or over a recorded episode."""
