"""Turning a red run into known issues and gaps. See docs/known-issues.md."""
