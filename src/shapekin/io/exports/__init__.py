"""Export to the file formats of other programs."""
