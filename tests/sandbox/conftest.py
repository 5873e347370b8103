"""These tests drive each sandbox through the bundled repo, so they share the repo fixtures."""

from tests.repo.conftest import no_prestarted_sandboxes, open_repos, repo, shop

__all__ = ["no_prestarted_sandboxes", "open_repos", "repo", "shop"]
