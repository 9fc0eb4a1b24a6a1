from tests.support.mesh import toml_table


def test_a_fault_of_the_host_costs_no_attempt_and_retry_verifies_the_same_candidate(shared_mesh):
    fault = shared_mesh.cues / "fault"
    grants = toml_table("grants", read=[str(shared_mesh.cues)])
    shared_mesh.configure(grants, shared_mesh.agent("echo note > note.txt; await_cue fault"))
    shared_mesh.policy(f'[checks.host]\nrun = "! test -e {fault}"\n')
    name = shared_mesh.start()
    shared_mesh.working(name)
    shared_mesh.cue("fault")
    blocked = shared_mesh.wait_until_idle(name)
    assert (blocked.reason, len(blocked.runs)) == ("verifier_unavailable", 1)
    fault.unlink()
    shared_mesh.cli("retry", name)
    verified = shared_mesh.until(name, lambda d: d.candidate_run.is_verified)
    assert (verified.subject, len(verified.runs)) == (blocked.subject, 1)
