"""RTTM output, as other tools read it."""

import io
from urllib.parse import unquote

import pandas as pd
import pytest
from pandas._libs.parsers import STR_NA_VALUES

from skspeaker import Span, to_rttm


@pytest.mark.parametrize("name", sorted(STR_NA_VALUES - {""}))
def test_to_rttm_escapes_names_that_pandas_reads_as_missing(name):
    text = to_rttm([Span(0.0, 1.0, name, 5.0)], name)
    table = pd.read_csv(io.StringIO(text), sep=r"\s+", header=None, dtype=str)  # like pyannote's load_rttm
    assert [unquote(field) for field in table.loc[0, [1, 7]]] == [name, name]
