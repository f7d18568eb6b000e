"""A policy over openpi's WebSocket protocol."""
