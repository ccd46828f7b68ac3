"""Draws programs, runs them in workers, gives verdicts, and shrinks what fails."""
