"""From float layers to integers: calibrate, choose the scales, and measure what that costs."""
