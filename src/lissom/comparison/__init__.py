"""Train and score many methods on many tasks, from one file."""
