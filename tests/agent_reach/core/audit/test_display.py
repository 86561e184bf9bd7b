import csv
import io

import pytest

from agent_reach.core.audit.display import COLUMNS, OUTCOME_COLUMNS, csv_lines


def exported(run_id):
    outcome = dict.fromkeys(OUTCOME_COLUMNS.values(), "")
    data = b"".join(csv_lines([dict.fromkeys(COLUMNS, "") | {"run_id": run_id, "outcome": outcome}]))
    (row,) = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    return row["run_id"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"])
def test_what_looks_like_a_formula_stays_text(text):
    assert exported(text) == f"'{text}"


def test_other_text_comes_back_as_it_was():
    assert exported('a,"b"\n=工单') == 'a,"b"\n=工单'
