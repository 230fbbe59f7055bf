"""Convert input shapes to repaired, mirrored and aligned surfaces."""
