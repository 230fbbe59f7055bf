"""Poses and reflections of whole and partial shapes. Arrays and surfaces only."""
