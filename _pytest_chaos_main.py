"""The `pytest-chaos` script. It stands outside `chaos`, to catch Ctrl-C while that is imported."""


def main() -> int:
    try:
        from chaos.cli.main import main as command_line

        return command_line()
    except KeyboardInterrupt:
        return 130
