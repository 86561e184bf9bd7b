"""The templates of web pages, for the console and the portal alike."""

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    """Those in the package's `templates` folder. Every value is escaped, and an undefined one is an error."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
