"""Compiles a trained model into exact, fast, plain C for one processor."""
