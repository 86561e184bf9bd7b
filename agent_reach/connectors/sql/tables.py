"""Describes a database's tables for a model that is to write SQL: one line of columns for each table."""

from fnmatch import fnmatchcase

from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import invalid_params
from agent_reach.common.problems import suggest
from agent_reach.connectors.sql.statement import Dialect

# A row for each column that the account may read, in order.
COLUMNS: dict[Dialect, str] = {
    "postgresql": """
        select c.oid::regclass::text as table_name, obj_description(c.oid, 'pg_class') as table_note,
            quote_ident(a.attname) as name, col_description(c.oid, a.attnum) as note,
            coalesce(
                (select 'enum(' || string_agg(quote_literal(enumlabel), ',' order by enumsortorder) || ')'
                 from pg_enum where enumtypid = a.atttypid),
                replace(replace(replace(format_type(a.atttypid, a.atttypmod), 'character varying', 'varchar'),
                    ' without time zone', ''), 'timestamp with time zone', 'timestamptz')
            ) as type,
            exists(select from pg_constraint where conrelid = c.oid and contype = 'p' and a.attnum = any(conkey))
                as is_key,
            (select k.confrelid::regclass || '(' || quote_ident(f.attname) || ')'
             from pg_constraint k join pg_attribute f
                on f.attrelid = k.confrelid and f.attnum = k.confkey[array_position(k.conkey, a.attnum)]
             where k.conrelid = c.oid and k.contype = 'f' order by k.oid limit 1) as target
        from pg_class c
        join pg_namespace n on n.oid = c.relnamespace
        join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
        where c.relkind in ('r', 'p', 'v', 'm', 'f') and not c.relispartition
            and n.nspname !~ '^(pg_|information_schema$)' and has_schema_privilege(n.oid, 'usage')
            and has_column_privilege(c.oid, a.attnum, 'select')
        order by 1, a.attnum""",
    "mysql": """
        select c.table_name as table_name, if(t.table_type = 'VIEW', '', t.table_comment) as table_note,
            c.column_name as name, c.column_comment as note, c.column_type as type, c.column_key = 'PRI' as is_key,
            k.target
        from information_schema.columns c
        join information_schema.tables t on t.table_schema = database() and t.table_name = c.table_name
        left join (
            select table_name, column_name, min(concat(referenced_table_name, '(', referenced_column_name, ')')) target
            from information_schema.key_column_usage where table_schema = database() group by table_name, column_name
        ) k on k.table_name = c.table_name and k.column_name = c.column_name
        where c.table_schema = database()
        order by c.table_name, c.ordinal_position""",
    "sqlite": r"""
        select t.name as table_name, null as table_note, c.name, null as note, lower(c.type) as type, c.pk as is_key,
            (select k."table" || coalesce('(' || k."to" || ')', '')
             from pragma_foreign_key_list(t.name) k where k."from" = c.name) as target
        from sqlite_master t join pragma_table_xinfo(t.name) c
        where t.type in ('table', 'view') and t.name not like 'sqlite\_%' escape '\' and c.hidden != 1
        order by t.name, c.cid""",
}

_MOST_NAMED = 60  # tables or columns in an error


def described(columns: list[JsonObject], patterns: str) -> JsonObject:
    """The tables whose names match one of the patterns, which commas separate. Raises `Failure` if none does."""
    tables, wanted = _by_table(columns), [pattern.strip().lower() for pattern in patterns.split(",")]
    found = {
        table: _noted(", ".join(map(_column, rows)), rows[0]["table_note"], " -- {}")
        for table, rows in tables.items()
        if any(fnmatchcase(name, pattern) for name in (table.lower(), _bare(table)) for pattern in wanted)
    }
    if tables and not found:
        raise invalid_params(f"No table is named {patterns[:100]!r}. {suggest(patterns[:100], tables)}")
    return found


def names_near(columns: list[JsonObject], words: set[str], *, lacks_table: bool) -> str:
    """What a statement made of `words` could have named: the columns of its tables, or else the tables."""
    tables = _by_table(columns)
    used = {} if lacks_table else {table: rows for table, rows in tables.items() if _bare(table) in words}
    sentences = [f"{table} has: {_listed([row['name'] for row in rows])}." for table, rows in used.items()]
    return " ".join(sentences) or (f"The tables are: {_listed(list(tables))}." if tables else "")


def _by_table(columns: list[JsonObject]) -> dict[str, list[JsonObject]]:
    tables: dict[str, list[JsonObject]] = {}
    for row in columns:
        tables.setdefault(row["table_name"], []).append(row)
    return tables


def _bare(table: str) -> str:
    return table.rpartition(".")[2].strip('"').lower()


def _column(row: JsonObject) -> str:
    text = f"{row['name']} {row['type']}".rstrip() + " key" * bool(row["is_key"])
    return _noted(_noted(text, row["target"], " -> {}"), row["note"], " /* {} */")


def _noted(text: str, note: str | None, form: str) -> str:
    return text + form.format(" ".join(note.split())) if note else text


def _listed(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
