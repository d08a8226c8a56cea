"""Remote folders: globs, messages, and releases on a mock of S3."""

import glob
import pickle
import socket
import stat
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import fs

import noisewall
from noisewall.io.locations import Remote, lies_within, locate, matching_files, without_secrets
from noisewall.io.storage import whole_file, write_text
from noisewall.privacy.measurer import Measurer
from support import files

NAMES = ["persons.csv", "old_persons.csv", ".persons.csv", "p^1.csv"]
FOLDERS = ["", "a/", "a/b/", "a b/", ".ipynb_checkpoints/", "a/.hidden/"]


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def s3_uri(port, path):
    options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"
    return f"s3://dummy-key:dummy-secret@{path}?{options}&allow_bucket_creation=true"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    top = tmp_path_factory.mktemp("tree")
    for folder in FOLDERS:
        (top / folder).mkdir(exist_ok=True)
        for name in NAMES:
            (top / folder / name).write_text("x\n")
    return top


@settings(max_examples=200)
@example(["**"], "persons.csv")
@example(["**"], "*")
@given(
    st.lists(st.sampled_from(["**", "*", "a", ".*", "b*", "a?b", "[!b]*", "a**"]), max_size=3),
    st.sampled_from(["persons.csv", "*.csv", "*", "**", ".*", "?persons.csv", "[^o]*", "p^*"]),
)
def test_a_remote_glob_takes_the_files_of_the_local_one(tree, folders, name):
    pattern = "/".join([*folders, name])
    expected = set(glob.glob(f"{tree}/{pattern}", recursive=True))  # noqa: PTH207
    expected = sorted(path for path in expected if Path(path).is_file())
    remote = Remote(fs.LocalFileSystem(), str(tree), "far:///")
    for start, written in ((remote, pattern), (Path(), f"file://{tree}/{pattern}")):
        if expected:
            found = matching_files(start, written)
            assert [str(own).removeprefix("far://") for own in found] == expected
        elif glob.has_magic(pattern):
            with pytest.raises(noisewall.InputError, match="no file matches"):
                matching_files(start, written)


def test_a_file_that_a_uri_reaches_twice_is_read_once(tmp_path):
    (tmp_path / "2020.csv").write_text("x\n")
    (tmp_path / "latest.csv").symlink_to(tmp_path / "2020.csv")
    assert len(matching_files(Path(), f"file://{tmp_path}/*.csv")) == 1


def test_a_spill_that_a_uri_names_is_for_its_owner_alone(study, monkeypatch):
    modes, real = [], Measurer.measure_dense

    def spy(*arguments):
        (spill,) = study.folder.rglob("spill-*")
        modes.extend(stat.S_IMODE(own.stat().st_mode) for own in (spill, spill.parent))
        real(*arguments)

    monkeypatch.setattr("noisewall.releases.strategy.needs._MAX_LEAVES_OF_A_SMALL_JOB", 0)
    monkeypatch.setattr(Measurer, "measure_dense", spy)
    study.measure(workers=1, spill=f"file://{study.folder}/elsewhere")
    assert modes == [0o700, 0o700]


def test_a_store_that_cannot_move_gets_whole_files_or_none(tmp_path):
    class Flat(fs.SubTreeFileSystem):
        def move(self, *_):
            raise NotImplementedError

    path = Remote(Flat(str(tmp_path), fs.LocalFileSystem()), "folder/note", "flat://")
    write_text(path, "first")
    write_text(path, "second")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as file:
        file.write(b"th")
        raise KeyboardInterrupt
    assert [own.read_text() for own in (tmp_path / "folder").iterdir()] == ["second"]


def test_a_location_prints_its_endpoint_and_no_key():
    folder = locate(s3_uri(9, "bucket/a b/"))
    file = pickle.loads(pickle.dumps(folder / "c.csv"))
    assert str(file) == "s3://bucket/a b/c.csv?endpoint_override=127.0.0.1:9&scheme=http"
    assert "dummy" not in repr(file)
    assert file.parent == folder != locate(s3_uri(10, "bucket/a b"))
    assert lies_within(file, folder) and not lies_within(folder, file)
    assert not lies_within(Path("bucket/a b/c.csv"), folder)
    said = "GET 'https://me:word@account.test/c/a?sv=1&sig=word' failed"
    assert without_secrets(said) == "GET 'https://account.test/c/a' failed"


@pytest.mark.parametrize("secret", ["dummy/secret", "/dummy-secret", "dummy secret"])
def test_a_key_that_spoils_its_uri_is_not_shown(secret):
    with pytest.raises(noisewall.InputError) as refusal:
        locate(s3_uri(9, "bucket/a").replace("dummy-secret", secret))
    assert "dummy" not in str(refusal.value) and "secret" not in str(refusal.value)


@pytest.fixture(scope="module")
def forbidding_port():
    """A store that answers every request with 403."""

    class Forbidding(BaseHTTPRequestHandler):
        def refuse(self):
            self.send_response(403)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD = do_PUT = do_POST = refuse  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("place", ["out", "spill", "data", "glob", "earlier", "estimate"])
def test_a_store_that_forbids_gives_advice_before_the_charge(study, forbidding_port, place):
    uri = s3_uri(forbidding_port, "bucket/*.csv" if place == "glob" else "bucket/place")
    with pytest.raises(noisewall.InputError) as refusal:
        if place == "estimate":
            noisewall.estimate(uri)
        if place == "earlier":
            study.spec["consistent_with"] = {"release": uri}
        if place in ("data", "glob"):
            study.spec["data"]["path"] = uri
        study.measure(uri if place == "out" else None, spill=uri if place == "spill" else None)
    message = str(refusal.value)
    assert f"127.0.0.1:{forbidding_port}" in message and "your credentials" in message
    assert "dummy" not in message and not study.charges()


@pytest.fixture
def s3_port():
    if not find_spec("moto"):
        pytest.skip("needs moto[server]")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def test_records_spill_and_release_may_all_be_on_s3(study, s3_port, monkeypatch):
    expected = files(study.release(seed=1).path)
    parts = {"in/1.csv": study.records[:100], "in/more/2.csv": study.records[100:]}
    for name, part in (parts | {"in/.old/1.csv": study.records}).items():
        write_text(locate(s3_uri(s3_port, f"bucket/{name}")), part.write_csv())
    assert len(matching_files(locate(s3_uri(s3_port, "bucket/in")), "**/*")) == 2
    study.spec["data"]["path"] = s3_uri(s3_port, "bucket/in/**/?.csv")
    monkeypatch.setattr("noisewall.releases.strategy.needs._MAX_LEAVES_OF_A_SMALL_JOB", 0)
    out, spill = s3_uri(s3_port, "bucket/out"), s3_uri(s3_port, "bucket/spill")
    release = study.release(out, seed=1, workers=2, spill=spill)
    written = [own.path for own in release.path.listing(recursive=True) if own.is_file]
    read = {
        path.removeprefix("bucket/out/"): release.path.with_segments(path).read_bytes()
        for path in written
    }
    assert read == {str(name): content for name, content in expected.items()}
    assert not locate(spill).listing()
