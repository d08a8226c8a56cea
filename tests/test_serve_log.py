"""The steward's log of requests."""

import json
import os
import shutil
from pathlib import Path

import pytest

from noisewall.errors import StorageError
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.request_log import LoggedRequest, RequestLog
from serve_world import BY_SHOP, COUNT, ask, bearing, history, quick_steward

SAMPLE = Path(__file__).parent / "stored/requests-1/ledger.sqlite.requests.jsonl"


@pytest.fixture
def steward(tmp_path, monkeypatch):
    return quick_steward(tmp_path, monkeypatch)


def lines(path):
    return [json.loads(line) for line in path.read_text("ascii").splitlines()]


def a_visit(steward):
    """Make the requests of the stored sample, and return the token and the answer."""
    with steward.serving(token := steward.token("ann", 1)) as client:
        client.get("/")
        client.get("/nowhere")
        client.delete("/api/query")
        ask(client, token=f"{token[:-1]}x")
        client.post("/api/query", content=b"[")
        ask(client, dry_run=True)
        answer = ask(client, BY_SHOP).json()
        ask(client, BY_SHOP)
        ask(client, rho=2)
        client.get("/api/history/1/download")
    return token, answer


def test_every_request_is_logged_as_in_the_sample_of_format_1(steward):
    token, answer = a_visit(steward)
    found, paid = lines(steward.log), {"rho": 0.1, "delta": 0.0}
    assert [(own["analyst"], own["status"], own["answer"], own["charged"]) for own in found] == [
        *((None, status, None, None) for status in (200, 404, 405, 401)),
        ("ann", 400, None, None),
        ("ann", 200, None, None),
        *(("ann", None, None, None), ("ann", 200, 1, paid)),
        *(("ann", None, None, None), ("ann", 200, 1, None)),
        *(("ann", None, None, None), ("ann", 403, None, None)),
        ("ann", 200, 1, None),
    ]
    assert found[6]["request"] == found[7]["request"] != found[8]["request"]
    assert found[7]["asked"] == {"sql": BY_SHOP, "rho": 0.1} and "left" in found[11]["error"]

    def steady(line):
        return line | {key: type(line[key]) for key in ("time", "request", "error")}

    assert list(map(steady, found)) == list(map(steady, lines(SAMPLE)))
    secrets = [token[3:-1], "bakery", *(str(row["mean"]) for row in answer["rows"])]
    assert not [secret for secret in secrets if secret in steward.log.read_text()]
    assert steward.log.stat().st_mode & 0o77 == 0


def test_an_analysts_text_forges_no_line_and_leaks_no_token(steward):
    forged = f'{COUNT} -- \r\n{{"format": 1, "analyst": "bob"}}\n\u2028\x85\x1b[2K\x7f'
    with steward.serving(token := steward.token("ann", 1)) as client:
        ask(client, forged)
        ask(client, f"SELECT SUM({token}) FROM data")
        ask(client, **{token: 1})
        client.get(f"/api/history/%0A{token.upper()}?token={token}")
        client.get(f"/{'x' * 5000}", headers=bearing("pasted-password"))
    text, found = steward.log.read_text("ascii"), lines(steward.log)
    assert [own["status"] for own in found] == [None, 400, None, 400, 400, 404, 404]
    assert found[0]["asked"]["sql"] == forged and text.replace("\n", "").isprintable()
    assert token[3:15] not in text.lower() and "pasted" not in text
    assert len(found[-1]["path"]) == 200


def test_without_a_log_nothing_is_served_but_a_paid_answer_is_delivered(
    steward, monkeypatch, caplog
):
    run, moved = QueryRunner.run, steward.log.with_name("moved")

    def run_and_block_the_log(*arguments):
        steward.log.rename(moved)
        steward.log.mkdir()
        return run(*arguments)

    with steward.serving(steward.token("ann", 1)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(QueryRunner, "run", run_and_block_the_log)
            assert ask(client).json()["id"] == 1
        replies = [ask(client, BY_SHOP), client.get("/api/history/1"), client.get("/")]
        assert {(reply.status_code, *reply.json()) for reply in replies} == {(503, "error")}
        assert str(steward.log) in caplog.text and steward.log.name not in replies[0].text
        steward.log.rmdir()
        assert len(history(client)) == 1
    assert [(own["status"], own["asked"]["sql"]) for own in lines(moved)] == [(None, COUNT)]
    assert [own["path"] for own in lines(steward.log)] == ["/api/history"]
    assert steward.spent == 0.1


def test_the_server_does_not_start_without_a_log_or_on_another_file(steward, command):
    records = steward.spec.with_name("visits.csv")
    before = records.read_bytes(), records.stat().st_mode
    for path, message in (
        (records, "is not a log"),
        (records.parent, "is not a log"),
        (records / "log", "cannot write"),
    ):
        code, _, error = command("serve", steward.spec, "--port", 0, "--request-log", path)
        assert code == 2 and message in error
    assert (records.read_bytes(), records.stat().st_mode) == before


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_an_earlier_log_goes_on_with_whole_lines(tmp_path):
    import resource

    log = RequestLog(path := Path(shutil.copy(SAMPLE, tmp_path)), "shops")
    path.chmod(0o644)
    log.create()
    assert path.stat().st_mode & 0o77 == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(StorageError, match="disk is full"):
            log.add(LoggedRequest(None, "GET", "/"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == SAMPLE.read_bytes()
    path.write_bytes(SAMPLE.read_bytes()[:-9])  # as after a power cut
    log.add(LoggedRequest(None, "GET", "/new"))
    assert json.loads(path.read_text().splitlines()[-1])["path"] == "/new"
