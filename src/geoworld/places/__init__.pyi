from .loading import EXAMPLE_PATH as EXAMPLE_PATH
