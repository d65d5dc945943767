"""Paths and URLs: overlap with the output, credentials, authorities, and HTTP servers of every kind."""

import json
import os
import subprocess
import sys
import traceback
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.utils import infer_storage_options
from process_utils import find_free_port
from run_helpers import ROOT, RunOutput, annotate, read_directory_tree, run_command
from sample_data import generate_documents, serialize_jsonl, serialize_parquet, write_file
from servers import FileServer

import combo_beam
from combo_beam import IncompleteError, UsageError
from combo_beam.corpus import faults
from combo_beam.corpus.io import verified_file
from combo_beam.corpus.io.locations import Location
from combo_beam.jobs.cli import main

pytestmark = pytest.mark.usefixtures("no_backoff")
RECORDS = generate_documents(30)
IDS = [record["id"] for record in RECORDS]
CONTENT = serialize_jsonl(RECORDS).encode()
SECRET = "S3CRET"


@pytest.fixture
def earlier_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annotate(write_file(tmp_path / "a.txt", "Dogs bark."), tmp_path / "run1")
    (tmp_path / "latest").symlink_to("run1")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/x.conllu").symlink_to(next(tmp_path.glob("run1/conllu/*")))
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "output"),
    [
        ("latest/conllu", "run1"),
        ("run1/conllu", "latest"),
        ("run1/conllu", "run1"),
        ("latest", "run1"),
        ("lat*/conllu/*.conllu", "run1"),
        ("links", "run1"),
        ("file://latest/parquet", "./links/../run1/"),
    ],
)
def test_input_inside_the_output_is_refused(earlier_run, pattern, output):
    before = read_directory_tree(earlier_run)
    with pytest.raises(UsageError, match="inside the output"):
        annotate(pattern, output, overwrite=True)
    assert read_directory_tree(earlier_run) == before


def test_input_that_a_part_directory_links_to_is_refused(earlier_run):
    (earlier_run / "run1/conllu").rename("moved")
    (earlier_run / "run1/conllu").symlink_to("../moved")
    with pytest.raises(UsageError, match="inside the output"):
        annotate("moved", "run1", overwrite=True)


def assert_no_secret(directory, *texts):
    assert [
        path for path, content in read_directory_tree(directory).items() if SECRET.encode() in content
    ] == []
    assert [text for text in texts if SECRET in text] == []


def require_secret(server, kind, secret=SECRET):
    """Returns a function from a path to its URL with the secret."""
    server.userinfo, server.query = (
        (f"reader:{secret}", None) if kind == "password" else (None, f"se=1&sig={secret}%2F")
    )
    base_url = server.url.replace("://", f"://{server.userinfo}@") if server.userinfo else server.url
    return lambda path: base_url + path + (f"?{server.query}" if server.query else "")


@pytest.mark.parametrize("kind", ["password", "signature"])
def test_url_secrets_reach_no_output_and_may_be_renewed(http_server, toy_model, tmp_path, kind):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner.txt", "miras fened.")
    http_server.files |= {
        "/a.jsonl": b'{"text": "miras fened."}\n{broken\n',
        "/a.zip": (tmp_path / "a.zip").read_bytes(),
    }
    http_server.files |= {f"/model/{path.name}": path.read_bytes() for path in toy_model.iterdir()}
    local_file, output = write_file(tmp_path / "b.txt", "tolo guled."), tmp_path / "out"

    def annotate_with_secret(secret):
        get_url = require_secret(http_server, kind, secret)
        inputs = [get_url("/a.jsonl"), f"zip://*.txt::{get_url('/a.zip')}", local_file]
        models = [f"--model=fi={get_url('/model')}", f"--model={get_url('/model')}"]
        result = run_command("annotate", *inputs, "-o", output, *models, "--max-rejected=1", "--workers=1")
        assert result.returncode == 0, result.stderr
        combo_beam.report(output)
        assert_no_secret(output, result.stdout, result.stderr, json.dumps(RunOutput(output).rows))
        return RunOutput(output).parts

    parts = annotate_with_secret(SECRET)
    assert RunOutput(output).counts["annotated"] == 3
    next(output.glob("conllu/*")).unlink()
    assert annotate_with_secret(f"{SECRET}-renewed") == parts


def test_signed_urls_work_on_a_beam_runner(http_server, tmp_path):
    http_server.files["/a.jsonl"] = CONTENT
    assert (
        annotate(
            require_secret(http_server, "signature")("/a.jsonl"), tmp_path, runner="DirectRunner"
        ).doc_ids
        == IDS
    )
    assert_no_secret(tmp_path)


def test_urls_that_differ_only_in_their_query_are_all_read(http_server, tmp_path):
    http_server.files |= {
        f"/get.jsonl?page={page}": serialize_jsonl(RECORDS[page::3]).encode() for page in range(3)
    }
    urls = [f"{http_server.url}/get.jsonl?page={page}" for page in (0, 1, 2, 1)]
    output = annotate(urls, tmp_path)
    assert sorted(output.doc_ids) == sorted(IDS)
    assert {row["source"] for row in output.rows} == {"get.jsonl", "get~2.jsonl", "get~3.jsonl"}


def test_ftp_password_reaches_no_output(ftp_server):
    url, root = ftp_server
    write_file(root / "in/a.jsonl", CONTENT)
    result = run_command("annotate", f"{url}/in", "-o", f"{url}/out", "--workers=1")
    assert result.returncode == 0, result.stderr
    assert RunOutput(root / "out").doc_ids == IDS
    assert [document.id for document in combo_beam.read_output(f"{url}/out")] == IDS
    assert_no_secret(root, result.stdout, result.stderr, combo_beam.report(f"{url}/out"))


FAILING_COMMANDS = [
    "annotate URL -o out",
    "annotate zip://*.txt::URL -o out",
    "annotate a.txt -o URL",
    "annotate a.txt -o out --model URL",
    "annotate a.txt -o out --model de=URL",
    "annotate a.txt -o out --spark-master URL",
    "annotate a.txt -o out --workers URL",
    "annotate s3://key:S3CRET/x@bucket/a.txt -o out",
    "annotate unknown://user:S3CRET@host/a.txt?token=S3CRET -o out",
    "annotate a.txt -o out -- --s3_secret_access_key=S3CRET",
    "parse Hi --model URL",
    "evaluate URL --model en-fast",
    "report URL",
    "report a URL",
    "models list URL",
    "models export en-fast URL",
    "nli predict URL One Two",
    "train fast --train URL --dev URL -o out",
]


@pytest.mark.parametrize("kind", ["password", "signature"])
@pytest.mark.parametrize("status", [404, 403, 503])
def test_error_messages_hold_no_secret(http_server, tmp_path, monkeypatch, capsys, caplog, kind, status):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_file(tmp_path / "a.txt", "Dogs bark.")
    url = require_secret(http_server, kind)("/b.txt")
    http_server.get_error_status = lambda method, path: status
    for arguments in FAILING_COMMANDS:
        with pytest.raises(SystemExit) as raised:
            main(arguments.replace("URL", url).split())
        printed = capsys.readouterr()
        assert raised.value.code in (1, 2) and printed.err, arguments
        assert_no_secret(tmp_path, printed.out, printed.err, caplog.text)


def test_tracebacks_hold_no_secret(tmp_path):
    url = f"http://user:{SECRET}@127.0.0.1:{find_free_port()}/a.txt?sig={SECRET}"
    with pytest.raises(IncompleteError, match="refused") as raised:
        combo_beam.annotate(url, tmp_path)
    assert_no_secret(tmp_path, *traceback.format_exception(raised.value), repr(Location.parse(url)))


def test_trained_bundle_holds_no_secret(toy, http_server, tmp_path):
    http_server.files |= {
        "/t.conllu": toy.train_file.read_bytes(),
        "/v.vec": b"2 2\nmira 0.1 0.9\ntolo 0.7 0.2\n",
    }
    get_url = require_secret(http_server, "signature")
    changes = ["epochs=1", "vectors.encoder=", f"vectors.file={get_url('/v.vec')}"]
    combo_beam.train(toy.recipe, get_url("/t.conllu"), toy.dev_file, tmp_path, changes=changes, device="cpu")
    assert f"{http_server.url}/v.vec" in (tmp_path / "bundle.json").read_text()
    assert_no_secret(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "combo_beam.jobs", "parse", "Dogs bark."],
        ["-m", "combo_beam.jobs", "annotate", ROOT / "examples/texts", "-o", "out", "--workers=1"],
        ["-c", "import combo_beam; combo_beam.load('en-fast', 'cpu')('Dogs bark.')"],
    ],
    ids=["parse", "annotate", "load"],
)
def test_onnx_runtime_stores_no_telemetry(tmp_path, arguments):
    (home := tmp_path / "home").mkdir()
    excluded = ("ORT_DISABLE_TELEMETRY", "CI", "XDG_CACHE_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in excluded} | {
        "HOME": str(home)
    }
    subprocess.run(
        [sys.executable, "-P", *arguments], check=True, cwd=tmp_path, env=environment, capture_output=True
    )
    assert list(home.rglob("*")) == []


class ClusterFileSystem(MemoryFileSystem):
    """Takes its server from the URL's authority, as HDFS, WebHDFS, SFTP and Azure do."""

    protocol = "cluster"
    stores: dict = {}  # noqa: RUF012

    def __init__(self, authority="default"):
        super().__init__()
        self.store, self.pseudo_dirs = self.stores.setdefault(authority, ({}, [""]))

    @classmethod
    def _strip_protocol(cls, path):
        return infer_storage_options(path)["path"].rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"authority": url.partition("://")[2].partition("/")[0] or "default"}


@pytest.mark.parametrize("authority", ["nn2:8020", "container@account.dfs.example", "reader@host:22"])
def test_authority_is_kept(authority):
    fsspec.register_implementation("cluster", ClusterFileSystem, clobber=True)
    ClusterFileSystem(authority).pipe_file("/in/a.jsonl", CONTENT)
    for _ in range(2):
        url = f"cluster://{authority}"
        report = combo_beam.annotate(f"{url}/in/*.jsonl", f"{url}/out", runner="DirectRunner", overwrite=True)
    assert report["counts"]["documents"] == len(RECORDS)
    assert ClusterFileSystem(authority).exists("/out/_SUCCESS")
    assert not ClusterFileSystem().store


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hdfs://nn2:8020/x/", "hdfs://nn2:8020/x"),
        ("abfss://c@account.dfs.core.windows.net/x?sv=1&sig=a", "abfss://c@account.dfs.core.windows.net/x"),
        ("webhdfs://user:pass@host:9870/a@b", "webhdfs://host:9870/a@b"),
        ("sftp://user@host:22/x", "sftp://user@host:22/x"),
        ("ftp://user:p@ss@host/x", "ftp://host/x"),
        ("https://token@host/a?b", "https://host/a"),
        ("s3a://bucket/part-?.txt", "s3://bucket/part-?.txt"),
        ("hf://datasets/owner/name@main/x", "hf://datasets/owner/name@main/x"),
        ("simplecache::zip://a/*.txt::/data/x@y/a.zip", "zip://a/*.txt::/data/x@y/a.zip"),
    ],
)
def test_location_keeps_all_but_the_credentials(text, expected):
    assert Location.parse(text).url == expected


def test_listings_cached_by_the_file_system_do_not_hide_parts(tmp_path, monkeypatch):
    class CachingFileSystem(ClusterFileSystem):
        def ls(self, path, detail=True, **options):
            if (entries := self.dircache.get(path)) is None:
                entries = self.dircache[path] = super().ls(path, detail=True)
            return entries if detail else [entry["name"] for entry in entries]

        def invalidate_cache(self, path=None):
            self.dircache.pop(path, None)

    fsspec.register_implementation("cluster", CachingFileSystem, clobber=True)
    path, options = (
        write_file(tmp_path / "a.jsonl", CONTENT),
        {"runner": "DirectRunner", "part_size": 1000, "workers": 1},
    )
    expected = combo_beam.annotate(path, "cluster://cached/out", **options)["counts"]
    fs = CachingFileSystem("cached")
    fs.rm_file(next(name for name in fs.store if name.endswith(".parquet")))
    assert combo_beam.annotate(path, "cluster://cached/out", **options)["counts"] == expected


@pytest.mark.parametrize("status", [503, 429])
def test_http_failure_at_planning_is_retried(http_server, tmp_path, status):
    http_server.files["/a.jsonl"] = CONTENT
    http_server.get_error_status = lambda method, path: status
    with pytest.raises(IncompleteError, match=str(status)):
        annotate(f"{http_server.url}/a.jsonl", tmp_path)
    statuses = [status] * 6
    http_server.get_error_status = lambda method, path: statuses.pop() if statuses else None
    assert annotate(f"{http_server.url}/a.jsonl", tmp_path).doc_ids == IDS


def test_refused_connection_at_planning_is_retried(tmp_path, monkeypatch):
    port, servers = find_free_port(), []

    def start_server(retry_index):
        servers.append(FileServer(port))
        servers[0].files["/a.jsonl"] = CONTENT

    monkeypatch.setattr(faults, "wait_before_retry", start_server)
    output = annotate(f"http://127.0.0.1:{port}/a.jsonl", tmp_path)
    with servers[0]:
        assert output.doc_ids == IDS


@pytest.mark.parametrize("path", ["/a.jsonl", "/*.jsonl"])
def test_http_401_is_named(http_server, tmp_path, path):
    http_server.userinfo = "reader:other"
    with pytest.raises(UsageError, match="401 Unauthorized"):
        annotate(http_server.url + path, tmp_path)


def test_http_glob_follows_an_index_page(http_server, tmp_path):
    index = b'<a href="../">up</a> <a href="a.jsonl">a</a> <a href="/d/b.jsonl">b</a> <a href="c.png">c</a>'
    http_server.files |= {
        "/d/": index,
        "/d/a.jsonl": serialize_jsonl(RECORDS[:9]).encode(),
        "/d/b.jsonl": serialize_jsonl(RECORDS[9:]).encode(),
    }
    assert annotate(f"{http_server.url}/d/*.jsonl", tmp_path).doc_ids == IDS


@pytest.mark.parametrize("lacks", ["ranges", "length", "ranges and length", "HEAD"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_minimal_http_server_is_read_whole(http_server, tmp_path, monkeypatch, lacks, name):
    monkeypatch.setattr(verified_file, "_REMOTE_FETCH_SIZES", (500, 500))
    http_server.files |= {"/a.jsonl": CONTENT, "/a.parquet": serialize_parquet(RECORDS, row_group_size=5)}
    http_server.supports_ranges, http_server.sends_length = "ranges" not in lacks, "length" not in lacks
    http_server.get_error_status = lambda method, path: 405 if method == lacks else None
    assert annotate(f"{http_server.url}/{name}", tmp_path).doc_ids == IDS


def test_files_of_unknown_size_are_spread_over_workers(http_server, tmp_path):
    http_server.sends_length = False
    http_server.files |= {
        f"/{index}.jsonl": serialize_jsonl([record]).encode() for index, record in enumerate(RECORDS)
    }
    urls = [http_server.url + path for path in http_server.files]
    assert combo_beam.annotate(urls, tmp_path, dry_run=True, workers=16)["workers"] == 16
