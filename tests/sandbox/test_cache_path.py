import pytest

from chaos.sandbox.cache import cache_path


@pytest.mark.parametrize(
    ("variable", "parent"),
    [("/var/cache", "/var/cache"), ("", "/home/ann/.cache"), ("relative", "/home/ann/.cache")],
)
def test_the_cache_is_where_the_xdg_specification_puts_it(monkeypatch, variable, parent):
    monkeypatch.setenv("HOME", "/home/ann")
    monkeypatch.setenv("XDG_CACHE_HOME", variable)

    assert str(cache_path()) == f"{parent}/pytest-chaos"
