"""Language models and what can be requested of them: residuals, log-probabilities and text."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
