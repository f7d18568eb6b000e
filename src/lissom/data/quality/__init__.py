"""Checks that rank the episodes of a dataset by how suspect they are."""
