"""Running a policy. Only `step` and `torch_backend` import PyTorch."""
