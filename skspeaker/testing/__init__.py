"""Conformance checks for custom verifiers."""

from skspeaker.testing._check_verifier import check_verifier

__all__ = ["check_verifier"]
