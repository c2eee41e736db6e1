"""Where each tensor lives and when each row is computed, with a checker of the result."""
