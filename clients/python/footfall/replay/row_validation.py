"""Builds the query that converts a file's rows to events and marks the invalid ones."""

from dataclasses import dataclass

from footfall.replay.database import Database, quote_list
from footfall.replay.format_inference import FormatInferrer
from footfall.replay.id_parser import NULL_MARKERS, build_id_sql, build_is_null_sql, build_is_rounded_sql
from footfall.replay.number_parser import build_currency_sql, build_number_sql, build_numeral_sql
from footfall.replay.rejection_report import EXAMPLE_LENGTH_MAX
from footfall.replay.schema import InputSchema
from footfall.replay.sources import Source
from footfall.replay.time_zones import build_utc_offset_sql
from footfall.replay.timestamp_parser import TIME_NUMBER_SQL, build_timestamp_sql
from footfall_protocol.ids import ID_BYTES_MAX

_HEAD_ROW_COUNT = 1000


@dataclass(frozen=True)
class RowCheck:
    condition: str  # SQL that is true for an invalid row
    reason: str | None  # None skips the row without a report
    role: str = "time"  # the cell that the report shows


def format_rounded_reason(role: str) -> str:
    return f"a spreadsheet has rounded the {role}; export the column as text"


def build_event_query(database: Database, source: Source, schema: InputSchema) -> tuple[str, list[RowCheck]]:
    """Returns a query with a column for each role and `failed_check`, an index into the returned checks.

    An invalid row has the offending text in place of its required id, which saves a column.
    """
    _create_cell_views(database, source, schema)
    inferrer = FormatInferrer(database, source)
    time = build_timestamp_sql(inferrer, schema.time_format)
    parsed = [f"{time.timestamp_us} AS timestamp_us"]
    parsed += [
        f"{build_is_null_sql(role, role == schema.required_role)} AS {role}_is_null"
        for role in schema.id_roles
    ]
    outputs = {role: build_id_sql(role) for role in schema.id_roles} | {"time": "timestamp_us"}
    checks = _build_checks(source, schema)
    if "value" in schema.columns:
        parsed.append(f"{build_number_sql(inferrer, schema.decimal)} AS number")
        outputs |= {"value": "number", "currency": build_currency_sql()}
    rows = f"(SELECT *, {', '.join(parsed)} FROM cells)"
    if schema.zone:
        offset = (
            f"CASE WHEN {time.is_local} THEN {build_utc_offset_sql('timestamp_us', schema.zone)} ELSE 0 END"
        )
        rows = f"(SELECT *, {offset} AS offset_us FROM {rows})"
        outputs["time"] = "timestamp_us - offset_us"
        reason = f"the clocks in {schema.zone} skipped or repeated this time; write it with its UTC offset"
        checks.append(RowCheck("offset_us ISNULL", reason))
    failed_check = " ".join(f"WHEN {check.condition} THEN {index}" for index, check in enumerate(checks))
    invalid_text = " ".join(
        f"WHEN {index} THEN {check.role}_text[:{EXAMPLE_LENGTH_MAX}]" for index, check in enumerate(checks)
    )
    required = schema.required_role
    outputs[required] = (
        f"CASE WHEN failed_check ISNULL THEN {outputs[required]} ELSE CASE failed_check {invalid_text} END END"
    )
    selected = ", ".join(f"{sql} AS {name}" for name, sql in outputs.items())
    rows = f"(SELECT *, CASE {failed_check} END::UTINYINT AS failed_check FROM {rows})"
    return f"SELECT {selected}, failed_check FROM {rows}", checks


def _create_cell_views(database: Database, source: Source, schema: InputSchema) -> None:
    columns = [f"{source.is_skipped} AS is_skipped", f"{source.is_unparsed} AS is_unparsed"]
    for role, names in schema.columns.items():
        cells = [source.cells[name] for name in names]
        # With one part missing the whole time is missing; a date alone would be read as midnight.
        text = (
            " || ' ' || ".join(f"nullif({cell.text}, '')" for cell in cells) if cells[1:] else cells[0].text
        )
        columns += [f"{text} AS {role}_text", f"{cells[0].is_text} AS {role}_is_text"]
    derived = [f"{TIME_NUMBER_SQL} AS time_number"]
    if "value" in schema.columns:
        derived.append(f"{build_numeral_sql()} AS numeral")
    database.execute(
        f"""CREATE OR REPLACE VIEW cells AS
        SELECT *, {", ".join(derived)} FROM (SELECT {", ".join(columns)} FROM {source.table})"""
    )
    database.execute(
        f"CREATE OR REPLACE TABLE head AS FROM cells WHERE time_text <> '' LIMIT {_HEAD_ROW_COUNT}"
    )


def _build_checks(source: Source, schema: InputSchema) -> list[RowCheck]:
    """A row is reported for the first check that it fails."""
    is_empty = {role: f"({role}_text ISNULL OR {role}_text = '')" for role in schema.columns}
    required = schema.required_role
    is_rounded_time = r"regexp_full_match(time_text, '\d([.,]\d{1,5})?[Ee]\+\d+')"
    checks = [
        RowCheck("is_skipped", None),
        RowCheck("is_unparsed", source.unparsed_reason),
        RowCheck(" AND ".join(is_empty.values()), None),
        RowCheck(is_empty["time"], "the time is missing"),
        RowCheck(f"{required}_is_null", f"the {required} is missing", required),
        RowCheck(
            "timestamp_us ISNULL OR timestamp_us NOT BETWEEN 0 AND 1e18::BIGINT",
            "the time cannot be parsed; pass its format with --time-format",
        ),
        RowCheck(
            f"CASE WHEN contains(time_text, '+') THEN {is_rounded_time} END", format_rounded_reason("time")
        ),
    ]
    for role in schema.id_roles:
        label = schema.describe_role(role)
        is_integer = rf"regexp_full_match({role}_text, '-?(\d+|\d{{1,15}}\.0+)')"
        checks += [
            RowCheck(build_is_rounded_sql(role), format_rounded_reason(label), role),
            RowCheck(
                f"CASE WHEN NOT {role}_is_text THEN NOT {is_integer} END",
                f"the {label} is neither text nor an exact integer; export the column as text",
                role,
            ),
            RowCheck(
                f"strlen({role}_text) > {ID_BYTES_MAX}", f"the {label} is over {ID_BYTES_MAX:,} bytes", role
            ),
        ]
    if "value" in schema.columns:
        is_integer = r"regexp_full_match(numeral, '-?\d+')"
        checks += [
            RowCheck(
                f"""CASE WHEN number ISNULL OR NOT isfinite(number)
                THEN NOT list_contains({quote_list(NULL_MARKERS)}, value_text) END""",
                "the value is not a number; write digits only, or leave it empty",
                "value",
            ),
            RowCheck(
                f"""CASE WHEN abs(number) >= {2**53}
                THEN {is_integer} AND try_cast(numeral AS HUGEINT) <> try_cast(number AS HUGEINT) END""",
                "the value is an integer above 2^53 that a float cannot hold exactly; use a larger unit",
                "value",
            ),
        ]
    return checks
