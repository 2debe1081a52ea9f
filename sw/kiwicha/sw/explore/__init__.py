"""Choose a size of the CNN accelerator for a model and a part."""

from .points import Point
from .report import plot_pareto, write_csv
from .space import default_configs, swept_configs
from .sweep import explore

__all__ = ["explore", "swept_configs", "write_csv"]
