"""LongBench, versions 1 and 2: one long question in each row."""

from collections.abc import Iterator

from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow, valid_text
from tracetap_store.importers.context import (
    RELATIVE_TIME,
    SIMULATED_ARRIVAL,
    ImportContext,
    ImportFormat,
    arrival,
)
from tracetap_store.importers.conversations import new_session

# The caps of LongBench's own runs, in its config/dataset2maxlen.json.
_MAX_TOKENS = {
    **dict.fromkeys(("narrativeqa", "qasper", "dureader", "samsum"), 128),
    **dict.fromkeys(("multifieldqa_en", "multifieldqa_zh", "trec", "lsht", "lcc", "repobench-p"), 64),
    **dict.fromkeys(("hotpotqa", "2wikimqa", "musique", "triviaqa", "passage_count"), 32),
    **dict.fromkeys(("passage_retrieval_en", "passage_retrieval_zh"), 32),
    **dict.fromkeys(("gov_report", "qmsum", "multi_news", "vcsum"), 512),
}
_SCENARIOS = {
    **dict.fromkeys(("lcc", "repobench-p"), "code"),
    **dict.fromkeys(("gov_report", "qmsum", "multi_news", "vcsum", "samsum"), "summarization"),
}


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    """The prompt is the context and then the question, without the benchmark's per-task instructions."""
    task, answers = (row.label("dataset") or "").removesuffix("_e"), row.get("answers")
    choices = [f"({c}) {row.text(f'choice_{c}')}" for c in "ABCD" if row.get(f"choice_{c}") is not None]
    question = "\n".join([row.text("input") or row.text("question"), *choices])
    row.need("context")
    max_tokens = _MAX_TOKENS.get(task)
    yield arrival(
        context.next_conversation_s(),
        SIMULATED_ARRIVAL,
        RELATIVE_TIME,
        session_id=new_session(context),
        scenario=_SCENARIOS.get(task),
        sampling=max_tokens and {"max_tokens": max_tokens},
        messages=[{"role": "user", "content": f"{row.text('context')}\n\n{question}".rstrip()}],
        # Version 2 answers with one letter, which says nothing about an output's length.
        completion={"content": valid_text(str(answers[0]))}
        if answers and isinstance(answers, list)
        else None,
    )


FORMAT = ImportFormat(
    "longbench",
    ("context,input,answers", "context,question,choice_A"),
    _convert,
    credit="LongBench (THUDM/LongBench)",
)
