"""One declaration for each operator, grouped by family."""
