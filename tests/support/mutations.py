"""Seeded mutations of valid samples. `HANDFAST_MUTATIONS=20` tries twenty times as many."""

import copy
import json
import os
import random
import re
import resource
import signal
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from handfast.contracts.refusal import Refusal

_TIMES = int(os.environ.get("HANDFAST_MUTATIONS", "1"))
_CPU_S = 5
_MEMORY_BYTES = 1 << 30

ODD_TEXTS = [
    *("", " ", ".", "*", ">", "a.b", "a.b.c", "a:1", "a=b", "{", "{}", "{a}", "{a.}", "${", "%", "%zz", "'", "\\"),
    *("\0", "a\0b", "a\nb", "\ud800", "\u202e", "²", "٣", "ß", "\ufdfa" * 200, "x" * 300, "x" * 5000, "~nobody-here"),
    *("0", "-1", "1.5", "nan", "inf", "1e999", "1e999999999", "1e-999999999", "9" * 20, "9" * 400, "9" * 5000, "true"),
    *("0001-01-01", "9999-12-31", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-02-30"),
]
_ODD_VALUES = [None, True, 0, -1, 1.5, 2**63, 10**400, [], {}, [[]], [{}], [None], {"a": None}, {"": ""}]
_WORD = re.compile(rb"[\w.-]+")


def draws(count):
    """One generator for each input, so that each is the same however many are tried."""
    return map(random.Random, range(count * _TIMES))


def changed_tree(draw, tree):
    """With one or two of its parts removed, repeated, renamed or replaced."""
    root = [copy.deepcopy(tree)]
    for _ in range(draw.choice([1, 1, 1, 2])):
        places = list(_places(root))
        holder, key = draw.choice(places)
        other, its_key = draw.choice(places)
        match draw.randrange(8):
            case 0 if holder is not root:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[draw.choice([*ODD_TEXTS, *[str(its_key)] * 20])] = holder.pop(key)
            case 1:
                holder.append(copy.deepcopy(holder[key]))
            case 2 | 3:
                holder[key] = copy.deepcopy(draw.choice([other[its_key], draw.choice(_ODD_VALUES)]))
            case 4 if isinstance(holder[key], str):
                holder[key] = changed_bytes(draw, holder[key].encode(errors="replace")).decode(errors="replace")
            case _:
                holder[key] = draw.choice(ODD_TEXTS)
    return root[0]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def changed_bytes(draw, data):
    start = draw.randrange(len(data) + 1)
    end = start + draw.randrange(1, 20)
    match draw.randrange(8):
        case 0:
            return data[:start]
        case 1:
            return data[:start] + data[end:]
        case 2:
            return data[:end] + data[start:end] * draw.choice([1, 100]) + data[end:]
        case 3 | 4 | 5 if words := list(_WORD.finditer(data)):
            word = draw.choice(words)
            return data[: word.start()] + draw.choice(ODD_TEXTS).encode(errors="surrogatepass") + data[word.end() :]
    return data[:start] + draw.randbytes(1) + data[start + 1 :]


def changed_json(draw, tree):
    if draw.random() < 0.2:
        return changed_bytes(draw, json.dumps(tree).encode())
    return json.dumps(changed_tree(draw, tree)).encode()


def changed_yaml(draw, tree):
    if draw.random() < 0.2:
        return changed_bytes(draw, yaml.safe_dump(tree, sort_keys=False).encode())
    return yaml.safe_dump(changed_tree(draw, tree), sort_keys=False).encode()


class Verdicts:
    """What became of each input. Only a result, or a refusal with its cause and remedy, is no fault."""

    def __init__(self):
        self.taken, self.refused, self.faults = 0, 0, {}

    @contextmanager
    def of(self, given, refusals=()):
        try:
            with capped():
                yield
        except refusals:
            self.refused += 1
        except Exception as error:
            if isinstance(error, Refusal) and error.cause and error.remedy:
                self.refused += 1
            else:
                place = traceback.extract_tb(error.__traceback__)[-1]
                told = "".join(traceback.format_exception(error, limit=-4, chain=False))
                self.faults.setdefault((place.filename, place.lineno), f"{_short(given)}\n{_short(told)}")
        else:
            self.taken += 1

    def check(self):
        print(f"{self.taken} taken, {self.refused} refused")
        if self.faults:
            pytest.fail("\n\n".join(self.faults.values()), pytrace=False)
        assert self.taken and self.refused, "the sample is not valid, or its changes do not reach the parser"


def _short(given):
    return re.sub(r"(.{1,6}?)\1{40,}", r"\1\1\1...", str(given)).encode(errors="backslashreplace").decode()[:3000]


@contextmanager
def capped():
    """Beyond what the process has used so far."""

    def too_slow(*_):
        raise AssertionError(f"it took over {_CPU_S} seconds of CPU")

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, too_slow)
    resource.setrlimit(resource.RLIMIT_AS, (used + _MEMORY_BYTES, before[1]))
    signal.setitimer(signal.ITIMER_PROF, _CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, before)
