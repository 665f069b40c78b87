"""Runs sealed Plans: a pure `machine`, a `store`, and the `worker` that joins them."""
