"""Post-training quantisation that the cores share."""

from .symmetric import largest, quantize, snr_db
from .weights import Moments, quantize_weights, round_together
