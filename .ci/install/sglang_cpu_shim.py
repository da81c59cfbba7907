"""Installed as `sgl_kernel`, so that SGLang can be imported without its compiled kernels.

SGLang then uses its plain PyTorch code. A kernel that is called all the same raises an error.
"""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing_kernel(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name} is not available on this CPU")

    return missing_kernel


class _Submodules(MetaPathFinder, Loader):
    def find_spec(self, name, *_):
        # SGLang has its own fallback for `scalar_type`, and uses it when the import fails.
        is_stubbed = name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type"
        return ModuleSpec(name, self, is_package=True) if is_stubbed else None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


__path__ = []
sys.meta_path.append(_Submodules())
