"""Moved to autoscan.text."""

from autoscan.text import *  # noqa: F403
