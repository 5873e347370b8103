"""Scripted agents, which show that each scenario can be passed, and what makes it fail.

A plan says how a task is done when nothing goes wrong. A policy says what to do when it does.
"""
