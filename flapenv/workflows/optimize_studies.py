from flapenv.design.families import StrokeFamily as Study

__all__ = ["Study"]
