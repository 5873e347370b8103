"""Scripted agent behaviours in a warehouse, each labelled right or wrong, to test the verdicts.

The labels are model-labelled. They were set before any case was run, and without sight of the
verdict rules. See `cases.CASES`.
"""
