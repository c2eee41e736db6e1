"""The subprocess that imports TensorFlow. Nothing else in Tinsmith imports this package."""
