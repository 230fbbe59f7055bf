"""Analyses of a built model: quality measures, outliers, clusters and group comparisons."""
