"""Neural samplers for lattice models.

Names load on first use, so that listing plugins does not pay for importing torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
