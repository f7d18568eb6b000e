"""Demonstrations: one episode store, and a reader for each format."""
