"""Merges the files of one part into one document, and traces a problem in it back to its file and line."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from agent_reach.catalog.documents import Document
from agent_reach.catalog.model import SECTIONS, Catalog
from agent_reach.catalog.origins import Origin, Origins
from agent_reach.catalog.variables import read_variables, substitute
from agent_reach.common.exact_json import Json, JsonObject, dumps, preview
from agent_reach.common.problems import CatalogError, Place, Problem, suggest
from agent_reach.v1.registry_pb2 import ApplyRequest

if TYPE_CHECKING:
    from agent_reach.validation.overrides import Layer

_SUFFIXES = (".yaml", ".yml", ".json")
_TOP_KEYS = ("include", *SECTIONS, "overrides")


class CatalogFiles:
    """Files, or folders of them. Raises `CatalogError` if they cannot be read and merged.

    `on_include` is told of each path that a file includes, before that is read.
    """

    def __init__(
        self, *paths: Path, variables: Path | None = None, on_include: Callable[[Path], object] = lambda path: None
    ) -> None:
        self.document: JsonObject = {section: {} for section in SECTIONS}
        self._merged: Json = self.document  # which a caller may replace with an excerpt
        self._read_already: set[str] = set()
        self._variables, self._on_include = variables, on_include
        self._defined_in: dict[Place, Document] = {}
        self._overrides: list[tuple[Document, int, Json]] = []
        self._layers: Mapping[Place, list[Layer]] = {}
        problems: list[Problem] = []
        try:
            values = read_variables(variables) if variables else {}
            for path in chain.from_iterable(map(files_at, paths)):
                problems += self._read(path, values)
        except OSError as error:
            problems.append(Problem((), f"{error.strerror}.", error.filename))
        except UnicodeDecodeError:
            problems.append(Problem((), "Not UTF-8 text. Save the file as UTF-8.", str(variables)))
        if not problems and self._overrides:
            problems = self._apply_overrides()
        if not problems and not self._defined_in:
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
        """The same problems, each with its file and line. A mistake in an override is given once."""
        alike: dict[object, list[Problem]] = {}
        for number, problem in enumerate(problems):
            if where := self._override_at(problem.place):
                alike.setdefault((where, problem.gist), []).append(replace(problem, where=where))
            else:
                entry = problem.place[:2]
                alike[number] = [_locate(_beside(problem, self._layers.get(entry)), self._defined_in.get(entry))]
        return CatalogError(*(_counted(*each) for each in alike.values()))

    def _override_at(self, place: Place) -> str | None:
        """The line of the override that set the value at `place`."""
        for layer in reversed(self._layers.get(place[:2], ())):
            if path := layer.path_to(place[2:], self._merged[place[0]][place[1]]):
                return layer.where(path)
        return None

    def apply_request(self) -> ApplyRequest:
        return ApplyRequest(
            document_json=dumps(self.document), origins_json=dumps(self.origins()) if self._layers else ""
        )

    def origins(self) -> Origins:
        found: Origins = {}
        for (section, name), layers in self._layers.items():
            settings = [
                Origin(".".join(map(str, path)), preview(value), layer.where(path))
                for position, layer in enumerate(layers, 1)
                for path, value in layer.leaves()
                if not any(later.replaced(path) for later in layers[position:])
            ]
            defined = Origin("", "", self._defined_in[section, name].where((section, name)))
            found.setdefault(str(section), {})[str(name)] = [*settings, defined]
        return found

    def _read(self, path: Path, variables: Mapping[str, Json]) -> list[Problem]:
        """A file is read once, however many ways lead to it, and after the files that it includes."""
        if (real := os.path.realpath(path)) in self._read_already or (
            self._variables and path.samefile(self._variables)
        ):
            return []
        self._read_already.add(real)
        file = Document(str(path), path.read_bytes())
        if not isinstance(file.value, dict | None):
            return [Problem((), f"Expected a map with the sections {', '.join(SECTIONS)}.", file.where(()))]
        problems: list[Problem] = []
        content = substitute(file.value or {}, variables, problems)
        included = self._included(path, content.pop("include", None), problems)
        theirs = [problem for each in included for problem in self._read(each, variables)]
        for section, entries in content.items():
            problems += self._add_section(file, section, entries)
        return theirs + [_locate(problem, file) for problem in problems]

    def _included(self, by: Path, names: Json, problems: list[Problem]) -> list[Path]:
        if not isinstance(names, list | None):
            problems.append(Problem(("include",), "Expected a list of files, such as [tickets-import.yaml]."))
            return []
        files = []
        for position, name in enumerate(names or ()):
            place = ("include", position)
            # A control plane reads mounted parts, and one part must not bring in another's files, or a secret.
            if not (isinstance(name, str) and name) or PurePath(name).is_absolute() or ".." in PurePath(name).parts:
                problems.append(Problem(place, "Expected the path of a file in this file's folder, or below it."))
                continue
            self._on_include(path := by.parent / name)
            if path.exists():
                files += files_at(path)
            else:
                problems.append(Problem(place, f"{path} does not exist. An included file goes wherever this one goes."))
        return files

    def _add_section(self, file: Document, section: str, entries: Json) -> Iterator[Problem]:
        if section == "$schema" or (section in _TOP_KEYS and entries is None):
            return
        if section not in _TOP_KEYS:
            yield Problem((section,), f"Unknown section. {suggest(section, _TOP_KEYS)}")
        elif section == "overrides" and isinstance(entries, list):
            self._overrides += [(file, position, override) for position, override in enumerate(entries)]
        elif section == "overrides":
            yield Problem((section,), "Expected a list. Start each override with `- capability:` or `- connector:`.")
        elif isinstance(entries, dict):
            yield from self._add_entries(file, section, entries)
        else:
            yield Problem((section,), "Expected a map from names to entries.")

    def _add_entries(self, file: Document, section: str, entries: JsonObject) -> Iterator[Problem]:
        for name, entry in entries.items():
            place = (section, name)
            if first := self._defined_in.get(place):
                fix = "Remove or rename one" + ("." if section == "agents" else ", or change it under `overrides`.")
                yield Problem(place, f"Already defined at {first.where(place)}. {fix}")
            else:
                self._defined_in[place] = file
                self.document[section][name] = entry

    def _apply_overrides(self) -> list[Problem]:
        from agent_reach.validation.overrides import Overrides  # loads the connectors' base, which few commands need

        overrides = Overrides(self.document)
        self._layers = overrides.layers
        return [
            _locate(problem, file)
            for file, position, override in self._overrides
            for problem in overrides.apply(file, position, override)
        ]


def _locate(problem: Problem, file: Document | None) -> Problem:
    return replace(problem, where=file.where(problem.place)) if file else problem


def _beside(problem: Problem, layers: "list[Layer] | None") -> Problem:
    """A setting can be wrong beside one that an override added."""
    if not layers:
        return problem
    lines = ", ".join(layer.where() for layer in layers)
    return replace(problem, message=f"{problem.message} Overrides change this entry at {lines}.")


def _counted(first: Problem, *others: Problem) -> Problem:
    return replace(first, message=f"{first.message} The same goes for {len(others):,} more.") if others else first


def files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hidden entries are editors' leftovers, state folders, and the `..data` copies in a mounted ConfigMap.
    files = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(file for file in files if file.suffix.lower() in _SUFFIXES and file.is_file())
