"""Conversions between types."""

from autoscan import OperatorTest


class TestCast(OperatorTest):
    operator = "Cast"


class TestCastLike(OperatorTest):
    operator = "CastLike"


class TestBitCast(OperatorTest):
    operator = "BitCast"
