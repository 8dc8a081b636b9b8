"""Statistics of a sweep: xarray in, xarray out, streamed so that stores larger than memory work.

The public names are listed in ``__init__.pyi``. Each is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
