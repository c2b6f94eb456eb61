"""Histogram trees, AdaBoost.M2, and the resamplers that make it RUSBoost and SMOTEBoost."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
