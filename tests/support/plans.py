"""A plan of six steps, and a scripted agent that carries it out in any project that is tested with pytest.

After `a` come two branches, `b` then `d`, and `c` then `e`, which `f` joins. The first run of `c` fails its test.
`d` and `e` both add a first line to NEWS.txt, so their merge has a conflict.
"""

import json

AFTER = {"a": "", "b": "a", "c": "a", "d": "b", "e": "c", "f": "de"}
SIX_STEPS = json.dumps(
    {
        "steps": [
            {"key": key, "title": f"Add the helper {key}", "after": list(keys)} for key, keys in AFTER.items()
        ]
    }
)
RESOLVE = "sed -i.old '/^[<=>]\\{7\\}/d' NEWS.txt; rm NEWS.txt.old"
# The agent runs that the plan needs: one for each step, one repair and one resolution.
RUNS = {"a": 1, "b": 1, "c": 2, "d": 1, "e": 1, "f": 2}

PYTHON_AGENT = f"""key=$IDKMESH_STEP; factor=2
case "$key:$TASK" in :*) {RESOLVE}; exit;; c:*"not accepted"*) ;; c:*) factor=3;; [de]:*) echo $key > NEWS.txt;; esac
printf 'def twice(n):\\n    return n * %s\\n' $factor > helper_$key.py
printf 'def test_twice():\\n    from helper_%s import twice\\n\\n    assert twice(21) == 42\\n' $key \\
  > tests/test_helper_$key.py
"""
