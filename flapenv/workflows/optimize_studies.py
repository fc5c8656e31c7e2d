from flapenv.design.families import Study

__all__ = ["Study"]
