from flapenv.datasets.inspect import inspect

__all__ = ["inspect"]
