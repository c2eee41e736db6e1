"""The compiler: a graph goes in, C files and a report come out. It starts no process."""
