"""The command line."""


def main() -> None:
    from tilewright._cli.commands import app

    app(prog_name="tilewright")
