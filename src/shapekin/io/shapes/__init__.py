"""Readers of meshes, point clouds and volumes."""
