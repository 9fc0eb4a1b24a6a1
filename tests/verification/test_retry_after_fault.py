from tests.support.mesh import toml_table


def test_a_fault_of_the_host_costs_no_attempt_and_retry_verifies_the_same_candidate(warm):
    fault = warm.cues / "fault"
    grants = toml_table("grants", read=[str(warm.cues)])
    warm.configure(grants, warm.agent("echo note > note.txt; await_cue fault"))
    warm.policy(f'[checks.host]\nrun = "! test -e {fault}"\n')
    name = warm.start()
    warm.working(name)
    warm.cue("fault")
    blocked = warm.at_rest(name)
    assert (blocked.reason, len(blocked.runs)) == ("verifier_unavailable", 1)
    fault.unlink()
    warm.cli("retry", name)
    verified = warm.until(name, lambda d: d.candidate_run.is_verified)
    assert (verified.subject, len(verified.runs)) == (blocked.subject, 1)
