"""A board's self-test: its link, its memory, and a job that must equal the reference."""

from .steps import SelfTestReport, self_test

__all__ = ["self_test"]
