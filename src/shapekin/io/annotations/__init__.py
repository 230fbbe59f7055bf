"""Landmarks and regions of interest."""
