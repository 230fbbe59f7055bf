"""Shape types and geometric operations, independent of cohorts and file formats."""
