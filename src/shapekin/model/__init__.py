"""The data types passed between stages: sources, cohorts, correspondences and models."""
