"""Where a gang's pods go."""
