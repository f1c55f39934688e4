"""Evaluate a slice's Spark SQL condition on a pandas frame. sqlglot parses it."""

import pandas as pd
import sqlglot
from sqlglot import exp


def parse_condition(sql: str) -> exp.Expression:
    return sqlglot.parse_one(sql, read="spark")


def evaluate_expression(node: exp.Expression, rows: pd.DataFrame) -> pd.Series | str | float:
    """Evaluate `node` on `rows`. A comparison with null is false. Raise ValueError for unsupported syntax."""

    def evaluate(key: str) -> pd.Series:
        return evaluate_expression(node.args[key], rows)

    match node:
        case exp.Paren() | exp.Cast() | exp.TsOrDsToTimestamp():
            return evaluate("this")
        case exp.Column():
            return rows[node.name]
        case exp.Literal():
            return node.name if node.is_string else float(node.name)
        case exp.Neg():
            return -evaluate("this")
        case exp.And():
            return evaluate("this") & evaluate("expression")
        case exp.Or():
            return evaluate("this") | evaluate("expression")
        case exp.EQ():
            return evaluate("this") == evaluate("expression")
        case exp.In():
            return evaluate("this").isin([evaluate_expression(item, rows) for item in node.expressions])
        case exp.Is() if isinstance(node.expression, exp.Null):
            return evaluate("this").isna()
        case exp.Between():
            return evaluate("this").between(evaluate("low"), evaluate("high"))
        case exp.Hour():
            return evaluate("this").dt.hour
        case exp.ConvertTimezone():
            return evaluate("timestamp").dt.tz_convert(evaluate("target_tz"))
    raise ValueError(f"Unsupported {type(node).__name__} in a slice: {node.sql('spark')}")


def list_terms(node: exp.Expression) -> list[exp.Expression]:
    """Return the comparisons in `node`."""
    return list(node.find_all(exp.EQ, exp.In, exp.Is, exp.Between))
