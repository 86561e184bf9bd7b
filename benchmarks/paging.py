"""The share of list operations in real OpenAPI documents whose paging the importer works out.

python -m benchmarks.paging FOLDER [--list]

An operation counts if it is a GET that has a query parameter for the place or the size of a page. That test is
written here, apart from the importer's own. Lists that take neither parameter come whole, and are counted beside them.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.cli.importers.openapi.operations import operations_of
from agent_reach.cli.importers.openapi.paging import example_reply
from agent_reach.cli.importers.openapi.schemas import Schemas
from agent_reach.cli.importers.openapi.source import Source

ABOUT_A_PAGE = re.compile(r"page|^limit$|offset|cursor|^(starting_)?after$|^max_?results$", re.IGNORECASE)


def shape(path):
    return re.sub(r"\{.*?\}", "{}", path)


def report(document, show_each):
    source = Source(str(document))
    capabilities = import_openapi(str(document), "api", base_url="http://127.0.0.1").capabilities.values()
    imported = {shape(each["request"]["path"]): each for each in capabilities if each["request"]["method"] == "GET"}
    schemas, kinds, missed, whole = Schemas(source), Counter(), [], 0
    for operation in operations_of(source, []):
        if operation.method != "GET":
            continue
        names = [each["name"] for each in operation.parameters() if each["in"] == "query"]
        paging = imported[shape(operation.path)].get("paging")
        if not any(map(ABOUT_A_PAGE.search, names)):
            assert paging is None, f"{operation} has no pages"
            whole += isinstance(example_reply(operation, schemas).body, list)
        elif paging is None:
            missed.append(f"{operation} ({', '.join(filter(ABOUT_A_PAGE.search, names))})")
        else:
            kinds[json.dumps({key: value for key, value in paging.items() if key not in ("items", "follow")})] += 1
            if show_each:
                print(f"  {operation}: {json.dumps(paging)}")
    found, total = kinds.total(), kinds.total() + len(missed)
    share = f" ({found / total:.0%})" if total else ""
    print(f"{document.name}: {found} of {total}{share}; {whole} other arrays take no parameter for a page")
    for kind, count in kinds.most_common():
        print(f"  {count:4} {kind}")
    for operation in missed:
        print(f"  missed {operation}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--list", action="store_true", help="print each operation, to check against its document")
    options = parser.parse_args()
    for name in json.loads((options.folder / "counts.json").read_text()):
        report(options.folder / name, options.list)


if __name__ == "__main__":
    main()
