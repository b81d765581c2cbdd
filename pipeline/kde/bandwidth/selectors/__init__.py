"""Each rule that searches the rows has a module of its name here, with a `select` function.

The config takes their names from here, so this loads no NumPy.
"""

import pkgutil

SELECTORS = tuple(module.name for module in pkgutil.iter_modules(__path__))
