"""Closed-loop rollouts, their statistics, and latency."""
