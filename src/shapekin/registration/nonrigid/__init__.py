"""Non-rigid registration of a template surface, for the method `dense` and registered surfaces."""
