"""Resampled estimates, pairs and null distributions. Knows no geography but distance."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
