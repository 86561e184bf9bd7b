"""Merges catalog files into one document, and traces a problem in it back to its file and line."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from agent_reach.catalog.documents import Document
from agent_reach.catalog.model import SECTIONS, Catalog
from agent_reach.catalog.variables import read_variables, substitute
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Problem, suggest

_SUFFIXES = (".yaml", ".yml", ".json")


class CatalogFiles:
    """Files, or folders of them. Raises `CatalogError` if they cannot be read and merged."""

    def __init__(self, *paths: Path, variables: Path | None = None) -> None:
        self.document: JsonObject = {section: {} for section in SECTIONS}
        self._origins: dict[tuple[str | int, ...], Document] = {}
        problems: list[Problem] = []
        try:
            values = read_variables(variables) if variables else {}
            for file in chain.from_iterable(map(files_at, paths)):
                if not (variables and file.samefile(variables)):
                    problems += self._add(Document(str(file), file.read_bytes()), values)
        except OSError as error:
            problems.append(Problem((), f"{error.strerror}.", error.filename))
        except UnicodeDecodeError:
            problems.append(Problem((), "Not UTF-8 text. Save the file as UTF-8.", str(variables)))
        if not problems and not self._origins:
            # An empty part would withdraw everything that it replaces, and is far more often a wrong path.
            problems.append(Problem((), "There is no catalog entry here.", ", ".join(map(str, paths))))
        if problems:
            raise CatalogError(*problems)

    def validated(self) -> Catalog:
        """Raises `CatalogError`, with files and lines."""
        from agent_reach.validation.catalog import validate  # slow to load, and most commands never need it

        try:
            return validate(self.document)
        except CatalogError as error:
            raise self.located(error.problems) from None

    def located(self, problems: Iterable[Problem]) -> CatalogError:
        """The same problems, each with its file and line."""
        return CatalogError(*(_locate(problem, self._origins.get(problem.place[:2])) for problem in problems))

    def _add(self, file: Document, variables: Mapping[str, Json]) -> list[Problem]:
        if not isinstance(file.value, dict | None):
            return [Problem((), f"Expected a map with the sections {', '.join(SECTIONS)}.", file.where(()))]
        problems: list[Problem] = []
        for section, entries in substitute(file.value or {}, variables, problems).items():
            if section == "$schema" or (section in SECTIONS and entries is None):
                continue
            if section not in SECTIONS:
                problems.append(Problem((section,), f"Unknown section. {suggest(section, SECTIONS)}"))
            elif not isinstance(entries, dict):
                problems.append(Problem((section,), "Expected a map from names to entries."))
            else:
                problems += self._add_entries(file, section, entries)
        return [_locate(problem, file) for problem in problems]

    def _add_entries(self, file: Document, section: str, entries: JsonObject) -> Iterator[Problem]:
        for name, entry in entries.items():
            place = (section, name)
            if first := self._origins.get(place):
                yield Problem(place, f"Already defined at {first.where(place)}. Remove or rename one.")
            else:
                self._origins[place] = file
                self.document[section][name] = entry


def _locate(problem: Problem, file: Document | None) -> Problem:
    return replace(problem, where=file.where(problem.place)) if file else problem


def files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hidden entries are editors' leftovers, state folders, and the `..data` copies in a mounted ConfigMap.
    files = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(file for file in files if file.suffix.lower() in _SUFFIXES and file.is_file())
