"""Any pair potential, read from tables of parabolas that are loaded at run time."""

from .layout import TableShape
from .pipeline import TablePipeline
