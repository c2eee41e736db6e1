"""Compares a build with the reference. `docs/verify.md` states the rule."""

from tinsmith.verification.cases import Case, generated_cases, read_expected
from tinsmith.verification.comparison import Difference, Verdict
from tinsmith.verification.run import verify

__all__ = ["Case", "Difference", "Verdict", "generated_cases", "read_expected", "verify"]
