"""SQL for id columns: null markers, floats, and digits lost in a spreadsheet."""

from footfall.replay.database import Database, quote_list

NULL_MARKERS = ("", "NULL", "null", "\\N", "-")
# These can be real keys or items, but as a required id or an event id they merge unrelated events.
_PLACEHOLDERS = ("NaN", "nan", "None", "N/A", "n/a", "#N/A", "<NA>", "(null)", "undefined")

_SCIENTIFIC = r"[+-]?(\d+([.,]\d+)?[Ee]\+\d+|\d[.,]\d+[Ee]\d+)"
_INEXACT_FLOAT = r"-?\d{16,}\.0+"
_WHOLE_FLOAT = r"-?(0|[1-9]\d*)\.(00?|0{4,})"  # 1.000 could be a thousand
_GROUP_SEPARATOR = "[,\u00a0\u202f]"  # not a point or a space, which IP addresses and phone numbers have
_GROUPED_INTEGER = rf"[1-9]\d{{0,2}}({_GROUP_SEPARATOR}\d{{3}})+"
_SIGNIFICANT_DIGITS = 15  # a spreadsheet replaces later digits with zeros
_CHANCE_ZEROS_MAX = 2  # exact ids end in more zeros than this with a probability of 0.1%


def build_is_null_sql(role: str, is_required: bool) -> str:
    markers = [*NULL_MARKERS, *(_PLACEHOLDERS if is_required or role == "event_id" else ())]
    if role in ("user", "event_id"):
        markers.append("NA")  # R's null marker; as a key it is a region
    # No marker starts with a digit, so numeric ids skip the list.
    return f"""CASE WHEN {role}_text BETWEEN '0' AND ':' THEN false
        ELSE {role}_text ISNULL OR list_contains({quote_list(markers)}, {role}_text) END"""


def build_id_sql(role: str) -> str:
    """A float from a typed format is its integer: 42.0 is 42."""
    return rf"""CASE WHEN {role}_is_null THEN NULL
        WHEN {role}_is_text THEN {role}_text ELSE regexp_replace({role}_text, '\.0+$', '') END"""


def build_is_rounded_sql(role: str) -> str:
    return f"""CASE WHEN contains({role}_text, '+') OR contains({role}_text, '.') OR contains({role}_text, ',')
        THEN {role}_is_text AND regexp_full_match({role}_text, '{_SCIENTIFIC}|{_INEXACT_FLOAT}') END"""


def find_zero_filled_ids(database: Database, role: str, rows: str) -> str | None:
    """Returns an SQL condition for the long numeric ids among `rows`, if a spreadsheet has rounded them all.

    One such id may end in zeros by chance. All of a file's ids do so only after rounding.
    """
    # CASE, because DuckDB may reorder the operands of AND and run the regex on every row.
    is_long = f"strlen({role}) > {_SIGNIFICANT_DIGITS}"
    digits = rf"[1-9]\d{{{_SIGNIFICANT_DIGITS - 1}}}"
    is_zero_filled = f"""CASE WHEN {is_long} AND ends_with({role}, '0')
        THEN regexp_full_match({role}, '{digits}0+') END"""
    [(zero_count,)] = database.execute(
        f"""SELECT coalesce(sum(strlen({role}) - {_SIGNIFICANT_DIGITS}), 0)
        FROM (SELECT DISTINCT {role} FROM rows WHERE {rows} AND {is_zero_filled})"""
    ).fetchall()
    if zero_count <= _CHANCE_ZEROS_MAX:
        return None
    is_exact = rf"regexp_full_match({role}, '{digits}0*[1-9]\d*')"
    has_exact_id = database.execute(f"FROM rows WHERE {rows} AND {is_exact} LIMIT 1").fetchall()
    return None if has_exact_id else is_zero_filled


def build_is_sent_as_sql(role: str, sent_id: str) -> str:
    """Returns an SQL condition that is true if `build_output_id_sql` can map the stored id to `sent_id`."""
    return rf"{sent_id} IN ({role}, regexp_replace({role}, '\.0+$|{_GROUP_SEPARATOR}', '', 'g'))"


def build_output_id_sql(database: Database, role: str) -> str:
    """Returns SQL for the id to send, which depends on the column's values in all files."""

    def has_valid_row(condition: str) -> bool:
        return bool(
            database.execute(f"FROM rows WHERE failed_check ISNULL AND ({condition}) LIMIT 1").fetchall()
        )

    def are_all_integers(text: str) -> bool:
        # At most 15 characters, so that a JSON parser reads the integer exactly.
        return not has_valid_row(
            f"strlen({text}) > 15 OR try_cast({text} AS BIGINT)::VARCHAR IS DISTINCT FROM {text}"
        )

    if are_all_integers(role):
        return f"{role}::BIGINT"
    # A spreadsheet's number format writes 1042 as 1,042.
    ungrouped = f"""CASE WHEN regexp_full_match({role}, '{_GROUPED_INTEGER}')
        THEN regexp_replace({role}, '{_GROUP_SEPARATOR}', '', 'g') ELSE {role} END"""
    if are_all_integers(ungrouped):
        return f"({ungrouped})::BIGINT"
    # pandas writes 42 as 42.0 if the column has a gap. Beside 1.1, however, 1.0 is a label such as a version.
    is_whole_float = f"""CASE WHEN contains({role}, '.0')
        THEN regexp_full_match({role}, '{_WHOLE_FLOAT}') ELSE false END"""
    if not has_valid_row(is_whole_float) or has_valid_row(
        rf"regexp_matches({role}, '^\d+\.\d') AND NOT ({is_whole_float})"
    ):
        return role
    text = f"CASE WHEN {is_whole_float} THEN split_part({role}, '.', 1) ELSE {role} END"
    return f"({text})::BIGINT" if are_all_integers(text) else text
