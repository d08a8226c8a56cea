"""One release or one model from several holders, who never show each other their records.

The names in `__all__` are the whole public interface; the modules are not part of it.
"""

from typing import TYPE_CHECKING

from noisewall.lazy import lazy_names

if TYPE_CHECKING:
    from noisewall.joint.fitting import fit
    from noisewall.joint.holding import join, measure, status
    from noisewall.joint.releasing import release
    from noisewall.joint.starting import start

__all__ = ["fit", "join", "measure", "release", "start", "status"]

__getattr__, __dir__ = lazy_names(__name__)
