"""Repo scenarios: installing a repo in a sandbox, the agent's tools, planted faults and grading."""
