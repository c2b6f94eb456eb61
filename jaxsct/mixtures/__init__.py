"""Mixtures of an emission and a label prior, their fitting by EM, and the regression of CT on MR."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
