"""Tasks whose goal an agent knows and a guard does not."""
