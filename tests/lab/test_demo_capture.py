import pytest

from tests.support.processes import tracetap
from tracetap_analysis.explain.case import gather
from tracetap_analysis.explain.period import explain_period
from tracetap_analysis.explain.summary import summarise
from tracetap_lab.demo.simulated import write_demo_capture
from tracetap_record.selection import Selection
from tracetap_store.reader import open_requests


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo_capture(tmp_path_factory.mktemp("demo"))


def test_it_is_a_valid_capture_of_teams_and_agents_marked_as_invented(demo):
    tracetap("validate", demo.folder)
    requests = open_requests(demo.folder, Selection())
    [found] = requests.query(
        "SELECT count(*) n, count(DISTINCT team) teams, count(DISTINCT replica) replicas,"
        " count(parent_session_id) sub_agent_turns, sum(cached_tokens) cached,"
        " bool_and(origin = 'synthetic' AND 'simulated_engine' IN flags) marked FROM requests"
    )
    assert (found["n"], found["teams"], found["replicas"], found["marked"]) == (demo.requests, 4, 3, True)
    assert found["sub_agent_turns"] > 50
    assert found["cached"] > 0
    support = str(list(requests.records("team = 'support'", limit=50)))
    assert "<EMAIL_" in support
    assert "@example.com" not in support


def test_other_teams_wait_only_during_the_incident(demo):
    since_s, until_s = demo.incident_s
    wait = "SELECT quantile_cont(queue_delay_ms, 0.9) FROM requests WHERE team = 'support' AND arrival_s"
    requests = open_requests(demo.folder, Selection())
    assert requests.value(f"{wait} < {since_s}") < 100
    assert requests.value(f"{wait} BETWEEN {since_s} AND {until_s}") > 5000


def test_explain_names_the_team_and_does_not_take_the_long_incident_for_the_usual(demo):
    requests = open_requests(demo.folder)
    period = explain_period(requests).data
    assert (period["cause"]["kind"], period["cause"]["name"]) == ("client_rate", demo.incident_team)
    victim = summarise(gather(period["worst"][0]["trace_id"], requests))
    ahead = victim["ahead"]["groups"][0]
    assert ahead["name"] == demo.incident_team
    assert ahead["usual_share"] == pytest.approx(period["groups"][0]["usual_share"], abs=0.1)
    assert victim["timeline"][0]["usual_ms"] < 50
