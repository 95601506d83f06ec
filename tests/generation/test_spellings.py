"""Dates, times and amounts as people write them. A list has every meaning that a text can have."""

import pytest

from fastguide.generation.repair.amounts import read_amount
from fastguide.generation.repair.times import read_date, read_date_time, read_duration, read_time


def plainest(readings):
    return [reading[0] for reading in readings]


@pytest.mark.parametrize(
    ("text", "meanings"),
    [
        ("2,102,650", ["2102650"]),
        ("2 102 650", ["2102650"]),
        ("1,23,456", ["123456"]),
        ("$1,250.50", ["1250.50"]),
        ("1.250,50 €", ["1250.50"]),
        ("€1.250", ["1.250", "1250"]),
        ("1.5 million", ["1500000"]),
        ("$40k", ["40000"]),
        ("5 m", ["5"]),
        ("twenty-one", ["21"]),
        ("a dozen", ["12"]),
        ("(1,200)", ["-1200"]),
        ("1½", ["1.5"]),
        ("4/5", ["4"]),
        ("half a million", []),
        ("3 to 5", []),
        ("1,23,45", []),
        ("many", []),
    ],
)
def test_amounts(text, meanings):
    assert plainest(read_amount(text, document="")) == meanings


def test_the_document_and_the_field_settle_what_an_amount_means():
    assert plainest(read_amount("€1.250", "Rent is 1.250, and the deposit 2.500,00.")) == ["1250"]
    assert plainest(read_amount("$1.5 million", "", "revenue_in_millions")) == ["1.5"]


@pytest.mark.parametrize(
    ("read", "text", "meanings"),
    [
        (read_date, "3 September 2024", ["2024-09-03"]),
        (read_date, "Tuesday, Sep 3rd, 2024", ["2024-09-03"]),
        (read_date, "3. März 2024", ["2024-03-03"]),
        (read_date, "2024/03/04", ["2024-03-04"]),
        (read_date, "13/04/2025", ["2025-04-13"]),
        (read_date, "03/04/2025", ["2025-03-04", "2025-04-03"]),
        (read_date, "September 2024", []),
        (read_date, "3 September", []),
        (read_date, "13/04/25", []),
        (read_date, "31 February 2024", []),
        (read_date, "next Friday", []),
        (read_time, "2:30 pm", ["14:30:00"]),
        (read_time, "noon", ["12:00:00"]),
        (read_time, "9am UTC+2", ["09:00:00+02:00"]),
        (read_time, "9:00 CST", []),
        (read_time, "9:00-10:30", []),
        (read_date_time, "3 May 2024 at 7pm", ["2024-05-03T19:00:00"]),
        (read_duration, "1 hour and 30 minutes", ["PT1H30M"]),
        (read_duration, "two months", []),
    ],
)
def test_dates_and_times(read, text, meanings):
    assert plainest(read(text)) == meanings
