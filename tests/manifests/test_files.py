import copy
import io
import json

import pytest
import yaml

from rackwise import manifests
from rackwise.manifests import _limits
from tests.manifests.support import ODD_VALUES, SAMPLES, manifest, places, refusal

NODE = "apiVersion: v1\nkind: Node\nmetadata:\n  name: n1\n"
JSON_NODE = '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}}'
KINDS = list(yaml.safe_load_all((SAMPLES.parent / "manifests/kinds.yaml").read_text()))


def names(found):
    return [origin.object for origin in found.origins]


@pytest.mark.parametrize(
    "resave",
    [
        pytest.param(lambda text: text.encode("utf-8-sig"), id="BOM"),
        pytest.param(lambda text: text.encode("utf-16"), id="UTF-16"),
        pytest.param(lambda text: text.encode("utf-16-be"), id="UTF-16 with no mark"),
        pytest.param(lambda text: text.encode("utf-32"), id="UTF-32"),
        pytest.param(lambda text: text.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(lambda text: f"---\n---\n# hm\n{text}\n---\n", id="empty documents"),
        pytest.param(lambda text: json.dumps(yaml.safe_load(text), indent="\t"), id="JSON"),
    ],
)
@pytest.mark.parametrize("sample", ["volcano-job.yaml", "kueue-jobset.yaml"])
def test_the_way_a_file_is_saved_changes_nothing(sample, resave):
    clean = manifests.load(SAMPLES / sample)
    assert len(clean.objects) == 1
    assert manifests.parse(resave((SAMPLES / sample).read_text())).objects == clean.objects


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"[{JSON_NODE}]", id="array"),
        pytest.param(f'{{"kind": "List", "items": []}}\n{JSON_NODE}', id="JSON lines"),
        pytest.param(
            f'{{"kind":"List","items":[{{"kind":"List","items":[{JSON_NODE}]}}]}}', id="nested"
        ),
        pytest.param(
            '{"apiVersion":"v1","kind":"NodeList","items":[{"metadata":{"name":"n1"}}]}',
            id="raw list",
        ),
        pytest.param(f"{JSON_NODE} # one\n---\n", id="JSON within YAML"),
        pytest.param("{apiVersion: v1, kind: Node, metadata: {name: n1}}", id="flow YAML"),
        pytest.param(f"---\n\ufeff{NODE}", id="joined with cat"),
    ],
)
def test_containers_are_opened(text):
    assert names(manifests.parse(text)) == ["Node n1"]


@pytest.mark.parametrize(
    "value", ["no", "010", "1:30", "1.10", "true", "1e3", "2026-01-01", "0x1F"]
)
def test_label_values_stay_as_typed(value):
    (found,) = manifests.parse(f"{NODE}  labels:\n    {value}: {value}\n    bare:\n").objects
    assert dict(found.node.labels) == {value: value, "bare": ""}


def test_merge_keys_yield_to_own_keys_then_to_earlier_ones():
    text = f"a: &a {{x: a, y: a}}\nb: &b {{y: b, z: b}}\n{NODE}  labels: {{x: own, <<: [*a, *b]}}"
    assert dict(manifests.parse(text).objects[0].node.labels) == {"x": "own", "y": "a", "z": "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODE + NODE, "line 5, column 1: the key 'apiVersion' appears twice"),
        ('{"a": 1,\n "a": 2}', "line 2, column 2: the key 'a' appears twice"),
        (JSON_NODE[:-1], "is not valid JSON"),
        ("a:\n\tb: 1", "not tabs"),
        ("```yaml\n" + NODE, "Markdown fence"),
        (NODE.replace(": ", ":\xa0", 1), "no-break space"),
        ("a: {{ .Values.a }}", "render it first"),
        ("a: *b", "no anchor"),
        ("a: &a [*a]", "no anchor"),
        ("a: {<<: 1}", "merges mappings"),
        (b"a: 1\nb: caf\xe9", "line 2: is not UTF-8"),
        ("a: \x01", "text file"),
        ('{"a": ' + "1" * 5000 + "}", "thousands of digits"),
        ("hello", "document 1: expected a mapping"),
        ("name: x", "kind: is missing"),
        ("kind: Node", "apiVersion: is missing"),
        ("kind: List\nitems: 3", "items: expected a list"),
        ("apiVersion: v1\nkind: Node", "Node document 1: metadata.name: is missing"),
        (NODE.replace("Node", "node"), "kind: 'node' is not known; write Node"),
        (NODE.replace("Node", "Job"), "apiVersion: has no Job; write batch/VERSION"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_faulty_file_is_refused_with_the_cause(text, message):
    assert message in str(refusal(text))


def test_an_error_names_the_file_the_object_and_the_field():
    text = (SAMPLES / "kueue-job.yaml").read_text().replace("1.5Ti", "1.5TB")
    error = refusal(text)
    field = "spec.template.spec.containers[0].resources.limits.memory"
    assert (error.file, error.object, error.field) == ("in.yaml", "Job research/llama-sft", field)
    assert str(error).startswith(f"in.yaml: Job research/llama-sft: {field}: '1.5TB' is not")


@pytest.mark.parametrize("source", KINDS, ids=lambda source: source["kind"])
def test_any_value_in_any_field_is_read_or_refused(source):
    manifests.parse(json.dumps(source))
    source = copy.deepcopy(source)
    refused = 0
    for holder, key, path in list(places(source)):
        original = holder[key]
        for odd in ODD_VALUES:
            holder[key] = odd
            for read in (
                manifests.convert,
                manifests.ref,
                lambda s: manifests.parse(json.dumps(s)),
            ):
                try:
                    read(source)
                except manifests.ManifestError as error:
                    assert error.field, (path, odd)
                    str(error).encode()
                    refused += 1
        holder[key] = original
    assert refused


def test_other_kinds_are_skipped_and_counted():
    others = [manifest("v1", "Secret", name) for name in "ab"] + [
        manifest("longhorn.io/v1", "Node")
    ]
    found = manifests.parse(json.dumps(others))
    assert found.objects == []
    assert [note.partition(":")[0] for note in found.notes] == [
        "skipped 1 Node (longhorn.io/v1)",
        "skipped 2 Secret (v1)",
    ]
    assert manifests.convert(others[0]) is manifests.ref(others[0]) is None


def test_an_empty_file_gets_a_note():
    assert manifests.parse("# nothing\n", "a.yaml").notes == ["a.yaml holds no objects"]


def test_folders_and_standard_input_are_read_in_order(tmp_path, monkeypatch):
    for name in ("b.yml", "a/c.yaml", ".git/d.yaml", "notes.txt", "slurm.conf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(NODE.replace("n1", name))
    (tmp_path / "topology.conf").write_text("SwitchName=s Nodes=n1")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(NODE.encode())))
    found = manifests.load(tmp_path, "-")
    assert names(found) == ["Node a/c.yaml", "Node b.yml", "HyperNode s", "Node n1"]
    assert found.origins[1].file == str(tmp_path / "b.yml")
    assert found.origins[3].file == "<stdin>"


@pytest.mark.parametrize(("name", "cause"), [("absent.yaml", "cannot be read"), ("", "holds no")])
def test_a_path_with_nothing_to_read_is_refused(tmp_path, name, cause):
    with pytest.raises(manifests.ManifestError, match=cause) as caught:
        manifests.load(tmp_path / name)
    assert caught.value.file == str(tmp_path / name)


@pytest.mark.parametrize("opening", ["", "# YAML\n"], ids=["JSON", "YAML"])
def test_nesting_limit(opening):
    def nested(levels):
        inner = "[" * (levels - 1) + r'"[\"[\\"' + "]" * (levels - 1)
        return f'{opening}{JSON_NODE[:-1]}, "x": {inner}}}'

    assert names(manifests.parse(nested(100))) == ["Node n1"]
    for levels in (101, 200_000):
        assert "limit of 100 levels" in str(refusal(nested(levels)))


def test_alias_limit():
    def aliased(uses):
        return f"{NODE}a: &a {'x' * 100_000}\nb: [{'*a,' * uses}]"

    # 10,000,000 characters and 100 times the file's length allow 200 uses.
    assert names(manifests.parse(aliased(200))) == ["Node n1"]
    assert "aliases expand past the limit" in str(refusal(aliased(201)))


def test_aliases_within_aliases_count_in_full():
    layers = [f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(30)]
    assert "aliases expand past the limit" in str(refusal("\n".join(["a0: &a0 []", *layers])))


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(2 * 1024**3 + 1)
    with pytest.raises(manifests.ManifestError, match="limit of 2,147,483,648 bytes"):
        manifests.load(tmp_path / "big.yaml")


def test_size_limit_on_a_stream(monkeypatch):
    monkeypatch.setattr(_limits, "FILE_BYTES", len(NODE))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(NODE.encode())))
    assert names(manifests.load("-")) == ["Node n1"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(NODE.encode() + b"\n")))
    with pytest.raises(manifests.ManifestError, match="<stdin>: is over the limit"):
        manifests.load("-")


def test_the_sample_clusters_are_read_whole():
    found = manifests.load(SAMPLES / "kueue-cluster.yaml")
    nodes = [o.node for o in found.objects if o.HasField("node")]
    assert len(nodes) == 16
    assert [node.name[-4:] for node in nodes if node.cordoned] == ["cdrr"]
    assert [node.name[-4:] for node in nodes if node.not_ready] == ["pmk8"]
    gpus = [(o.pod.node[-4:], o.pod.requests.get("nvidia.com/gpu")) for o in found.objects]
    assert [pair for pair in gpus if pair[1]] == [("ngtr", 4), ("ngtr", 1)]
    assert found.notes == manifests.load(SAMPLES / "volcano-cluster.yaml").notes == []
