"""A Jupyter workbench for ablation studies of tool documentation."""

import lazy_loader

# __init__.pyi lists the exports. Each is imported on first use, so that writing a tool does not wait for pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
