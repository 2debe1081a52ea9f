"""The Xbar's number formats."""

VALUE_BITS = 16
"""An activation in memory, and a value between the custom ReLU and the pool."""
NORM_BITS = 18
"""A value between the norm and the custom ReLU, and their coefficients: one DSP block's operand."""
BIAS_BITS = 48
"""Of a bias in memory, and so of the widest accumulator."""
OFFSET_BITS = 20
RESIDUAL_FRACTION = 14
SLOPE_FRACTIONS = (17, 14, 11, 8)
TABLE_BITS = 9
POOL_BITS = 20
"""A pool takes up to 2**POOL_BITS values."""
