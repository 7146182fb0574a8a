"""`functools.cached_property` as it is from Python 3.12 on.

Python 3.11's takes one lock for all instances. Threads queue on it, and a child that is forked while another
thread holds it hangs.
"""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
