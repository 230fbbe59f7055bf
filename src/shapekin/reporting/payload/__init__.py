"""The page's data as JSON values, with a module for each kind of content."""
