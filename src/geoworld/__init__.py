"""What language models know about the Earth: the package under the geoworld book."""

import warnings

import lazy_loader

# The hub's and transformers' bars warn, on import in any kernel, that ipywidgets is absent.
warnings.filterwarnings("ignore", message="IProgress not found")

# The names of __init__.pyi are imported on first use, so that `geoworld --help` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
