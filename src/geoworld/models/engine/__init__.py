"""Batching, packing, kernels and the store. Only `geoworld.models` imports this package."""
