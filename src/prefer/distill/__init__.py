"""Distillation of a classifier into a fast student."""

from prefer.distill.distillation import distill

__all__ = ["distill"]
