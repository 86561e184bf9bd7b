"""Options that are repeated as NAME=VALUE."""

from typing import Annotated

import typer

Context = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="On whose behalf. May be repeated.")]


def pairs(texts: list[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise ValueError(f"Expected NAME=VALUE, got {text!r}.")
    return dict(text.split("=", 1) for text in texts or ())
