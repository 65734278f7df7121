"""The runs that the benchmark scripts repeat over seeds."""
