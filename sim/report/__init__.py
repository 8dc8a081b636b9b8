"""The answer as people read it: a table, a spreadsheet, figures and one HTML page.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so a table never pays for matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
