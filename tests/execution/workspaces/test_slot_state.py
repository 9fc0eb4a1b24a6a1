"""A large checkout's state is saved as its differences from an earlier copy."""

from hypothesis import given, settings
from hypothesis import strategies as st

from idkmesh.execution.workspaces import slot
from idkmesh.execution.workspaces.slot import Slot, SlotState

PATHS = [f"checkout/{number}" for number in range(slot.MAX_CHANGES + 10)]


def loaded_by_another_process(folder):
    slot._cached_slots.clear()
    return Slot(folder).load()


def whole():
    return SlotState(dict.fromkeys(PATHS, "old"), dict.fromkeys(PATHS, 1))


@settings(max_examples=20)
@given(
    st.lists(st.dictionaries(st.sampled_from([*PATHS[:4], "new"]), st.none() | st.integers(1, 3)), max_size=3)
)
def test_the_differences_add_up(tmp_path_factory, rounds):
    folder = tmp_path_factory.mktemp("slot")
    Slot(folder).save(state := whole())
    for number, edits in enumerate(rounds):
        for path, value in edits.items():
            state.plan[path], state.stamps[path] = str(value), value
            if value is None:
                del state.plan[path], state.stamps[path]
        state.changed, state.indexes = state.changed.union(edits), {"checkout/": str(number)}
        Slot(folder).save(state)
        loaded = loaded_by_another_process(folder)
        assert loaded == state
        state = loaded


def test_differences_from_another_copy_are_not_trusted(tmp_path):
    Slot(tmp_path).save(whole())
    earlier = (tmp_path / "state").read_bytes()
    Slot(tmp_path).save(whole())
    (tmp_path / "state").write_bytes(earlier)
    assert loaded_by_another_process(tmp_path) == SlotState()
