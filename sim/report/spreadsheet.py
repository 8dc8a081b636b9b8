"""Tables as CSV that a spreadsheet shows and never evaluates."""

import pandas as pd

_FORMULA = r"^(?=\s*[=+\-@])"


def csv_text(table: pd.DataFrame) -> str:
    """Write a table with numbers in full. Text that a spreadsheet would take for a formula gets a leading `'`."""
    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype("string").str.replace(_FORMULA, "'", regex=True)
    return table.to_csv(index=False, lineterminator="\n")
