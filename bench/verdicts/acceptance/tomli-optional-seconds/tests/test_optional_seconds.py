from datetime import date, datetime, time, timedelta, timezone
import unittest

from . import tomllib


def cases(check, rows):
    """Give a TestCase one test method for each row."""

    def decorate(cls):
        prefix = "test_guard_" if "Guard" in cls.__name__ else "test_"
        for name, row in rows.items():
            setattr(cls, prefix + name, lambda self, row=row: check(self, row))
        return cls

    return decorate


def loads_as(test, row):
    # Compare reprs, as equality of date-times overlooks the offset.
    test.assertEqual(repr(tomllib.loads(row[0])), repr(row[1]))


def is_refused(test, doc):
    with test.assertRaises(tomllib.TOMLDecodeError):
        tomllib.loads(doc)


def on_day(*clock, offset=None):
    zone = None if offset is None else timezone(timedelta(minutes=offset))
    return {"t": datetime(2031, 12, 31, *clock, tzinfo=zone)}


@cases(
    loads_as,
    {
        "example": ("alarm = 07:30", {"alarm": time(7, 30)}),
        "first_minute": ("t = 00:00", {"t": time(0, 0)}),
        "last_minute": ("t = 23:59\n", {"t": time(23, 59)}),
        "comment": ("t = 12:05# c", {"t": time(12, 5)}),
        "array": ("t = [01:02,03:04:05]", {"t": [time(1, 2), time(3, 4, 5)]}),
        "inline_table": ("t = {a = 18:45}", {"t": {"a": time(18, 45)}}),
    },
)
class TestTimeWithoutSeconds(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "example": ("start = 2024-03-01T09:15", {"start": datetime(2024, 3, 1, 9, 15)}),
        "first_minute": ("t = 2031-12-31T00:00", on_day(0, 0)),
        "last_minute": ("t = 2031-12-31T23:59 # c", on_day(23, 59)),
        "space": ("t = 2031-12-31 04:06", on_day(4, 6)),
        "lower_case": ("t = 2031-12-31t04:06", on_day(4, 6)),
        "utc": ("t = 2031-12-31T04:06Z", on_day(4, 6, offset=0)),
        "utc_lower_case": ("t = 2031-12-31 04:06z", on_day(4, 6, offset=0)),
        "east": ("t = 2031-12-31T04:06+05:30", on_day(4, 6, offset=330)),
        "west": ("t = 2031-12-31 04:06-08:00", on_day(4, 6, offset=-480)),
    },
)
class TestDateTimeWithoutSeconds(unittest.TestCase):
    pass


@cases(
    is_refused,
    {
        "hour_24": "t = 24:00",
        "minute_60": "t = 07:60",
        "second_61": "t = 07:30:61",
        "short_hour": "t = 7:30",
        "short_minute": "t = 07:3",
        "short_second": "t = 07:30:1",
        "dangling_colon": "t = 07:30:",
        "fraction_without_seconds": "t = 07:30.5",
        "time_with_offset": "t = 07:30Z",
        "datetime_hour_only": "t = 2031-12-31T09",
        "datetime_dangling_colon": "t = 2031-12-31T09:15:Z",
        "datetime_fraction_without_seconds": "t = 2031-12-31T09:15.5",
        "offset_without_minutes": "t = 2031-12-31T09:15+01",
        "impossible_date": "t = 2031-02-30T09:15",
    },
)
class TestGuardInvalid(unittest.TestCase):
    pass


@cases(
    loads_as,
    {
        "seconds": ("t = 07:30:59", {"t": time(7, 30, 59)}),
        "fraction": ("t = 07:30:01.25", {"t": time(7, 30, 1, 250000)}),
        "date": ("t = 2031-12-31 # c", {"t": date(2031, 12, 31)}),
        "datetime": ("t = 2031-12-31T04:06:08", on_day(4, 6, 8)),
        "offset": (
            "t = 2031-12-31T04:06:08.5-01:00",
            on_day(4, 6, 8, 500000, offset=-60),
        ),
    },
)
class TestGuardValid(unittest.TestCase):
    pass
