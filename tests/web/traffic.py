"""A small capture in which every text that a user controls is hostile."""

from tests.support.records import make_record
from tests.support.segments import open_segment
from tracetap_record.keys import load_keys
from tracetap_store.manifest import Counts

HOSTILE = "=<img src=/trap onerror=trap()><a href='/trap'>%{x}&lt;\"</script>"
TEAM, SESSION, USER, API_KEY = f"{HOSTILE} team", "run-42", "ada", "sk-test-key"
CALL = {"id": "call_1", "type": "function", "function": {"name": HOSTILE, "arguments": '{"path":"a.py"}'}}


def timed(order, at_s, team, queue_ms, decode_ms, **fields):
    phases = {"queue_delay_ms": queue_ms, "prefill_dur_ms": 200, "decode_dur_ms": decode_ms, "running": 2}
    return make_record(
        order,
        at_s,
        trace_id=f"{order + 1:08x}" * 4,
        model=HOSTILE,
        labels={"team": team},
        engine={"replica": HOSTILE},
        key_id=load_keys().key_id,
        server_metrics=phases | {"source": {"queue_delay_ms": "span"}},
        timing={"ttft_ms": queue_ms + 200, "e2e_ms": queue_ms + 200 + decode_ms},
        **{"cached": 0, "messages": [{"role": "user", "content": f"question {order}"}]} | fields,
    )


def agent_turn(order, at_s, clock):
    keys = load_keys()
    messages = [
        {"role": "system", "content": f"It is {clock}. {HOSTILE}"},
        {"role": "user", "content": "old words " * 500},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {
            "role": "tool",
            "tool_call_id": "call_1",
            "content": f"needle <EMAIL_0123abcd> ![](/trap) {HOSTILE}",
        },
    ]
    client = {"user_hash": keys.hash("user", USER), "api_key_hash": keys.hash("api_key", API_KEY)}
    session_id = keys.hash("session", SESSION)
    record = timed(
        order, at_s, TEAM, 0, 20_000, prompt=2000, messages=messages, session_id=session_id, client=client
    )
    record["completion"] |= {"content": f"done {HOSTILE}", "reasoning": "thinking it over"}
    return record


def write_traffic(folder):
    """62 requests in two minutes. The agent's turns are req_00000060 and req_00000061."""
    records = [timed(n, 2 * n, "search", 3000 * (20 <= n < 30), 500) for n in range(60)]
    records += [agent_turn(60, 35, "10:01"), agent_turn(61, 60.5, "10:02")]
    counts = Counts(seen=70, written=62, lost={"queue_full": 3}, left_out={"sampled_out": 5})
    open_segment(folder, records).seal(counts, complete=True)
