import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from vecsearch import SentenceEncoder, VecsearchError, load

safetensors = pytest.importorskip("safetensors.numpy")

TOKENS = ["[PAD]", "king", "##s", "Ġqueen", "\n"]
TABLE = np.arange(21, dtype=np.float32).reshape(7, 3) / 4
IDS = {token: row for row, token in enumerate(TOKENS)}
TOKENIZER = {"model": {"vocab": IDS}, "added_tokens": []}


@pytest.fixture
def model(tmp_path, write):
    tensors = {"embeddings.position_embeddings.weight": -TABLE, "embeddings.word_embeddings.weight": TABLE}
    safetensors.save_file(tensors, tmp_path / "model.safetensors")
    write(json.dumps(TOKENIZER), "tokenizer.json")
    return tmp_path


def test_a_folder_also_after_saving(model, assert_holds):
    load(model).save(model / "saved")
    for index in (load(model), load(model / "saved")):
        assert_holds(index, TOKENS, TABLE[:5])
        assert json.loads(index._embeddings.tokenizer) == TOKENIZER
    assert_holds(load(model, limit=2), TOKENS[:2], TABLE[:2])


@pytest.mark.parametrize("name", ["wte.weight", "model.embed_tokens.weight", "shared.weight", "embeddings"])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_architectures(model, assert_holds, name, dtype):
    safetensors.save_file({name: TABLE.astype(dtype), "lm_head.weight": -TABLE}, model / "model.safetensors")
    assert_holds(load(model), TOKENS, TABLE[:5])


def test_bfloat16(model, write, assert_holds):
    header = json.dumps({"wte.weight": {"dtype": "BF16", "shape": [7, 3], "data_offsets": [0, 42]}}).encode()
    write(
        len(header).to_bytes(8, "little") + header + TABLE.view(np.uint16)[:, 1::2].tobytes(),
        "model.safetensors",
    )
    assert_holds(load(model), TOKENS, TABLE[:5])


def test_rows_stay_equal_to_ids(model, write, assert_holds):
    unigram = {
        "model": {"vocab": [["a", 0], ["b", -1], ["a", -2]]},
        "added_tokens": [{"id": 4, "content": "<s>"}],
    }
    write(json.dumps(unigram), "tokenizer.json")
    assert_holds(load(model), ["a", "b", "<unused id 2>", "<unused id 3>", "<s>"], TABLE[:5])


@pytest.mark.parametrize(("name", "content"), [("vocab.txt", "a\nb\n"), ("vocab.json", '{"b": 1, "a": 0}')])
def test_older_vocabularies(model, write, assert_holds, name, content):
    (model / "tokenizer.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"no tokenizer\.json"):
        load(model)
    write(content, name)
    assert_holds(load(model), "ab", TABLE[:2])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda file: file[:-4], "cut short"),
        ("model.safetensors", lambda file: b"version https://git-lfs", "Git LFS"),
        ("model.safetensors", lambda file: file.replace(b"word_", b"conv_"), "no table of token embeddings"),
        ("tokenizer.json", lambda file: file[:-4], "damaged"),
        ("tokenizer.json", lambda file: file.replace(b"4}", b"50000}"), "50,001 tokens, but .* 7 rows"),
    ],
)
def test_faults(model, write, name, change, message):
    write(change((model / name).read_bytes()), name)
    with pytest.raises(VecsearchError, match=message):
        load(model)


def test_a_folder_that_is_no_model_and_a_file_that_is_part_of_one(model):
    with pytest.raises(VecsearchError, match="Name its folder"):
        load(model / "model.safetensors")
    (model / "empty").mkdir()
    with pytest.raises(VecsearchError, match=r"no model\.safetensors"):
        load(model / "empty")


def test_a_hub_name_fetches_only_the_shard_with_the_table(model, write, monkeypatch, assert_holds):
    hub, fetched = pytest.importorskip("huggingface_hub"), []
    (model / "model.safetensors").rename(model / "part-2.safetensors")
    write("", "part-1.safetensors")
    shards = {"layer.weight": "part-1.safetensors", "embeddings.word_embeddings.weight": "part-2.safetensors"}
    write(json.dumps({"weight_map": shards}), "model.safetensors.index.json")

    def download(name, file, local_files_only):
        if name != "owner/name":
            raise hub.errors.HFValidationError("no such model")
        if not (model / file).exists():
            raise hub.errors.EntryNotFoundError(file)
        fetched.append(file)
        return str(model / file)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert_holds(load("hf:owner/name"), TOKENS, TABLE[:5])
    assert fetched == ["model.safetensors.index.json", "part-2.safetensors", "tokenizer.json"]
    with pytest.raises(VecsearchError, match="Cannot download hf:other: no such model"):
        load("hf:other")


@pytest.mark.parametrize("folder", ["", "0_Transformer/"])
@pytest.mark.parametrize("sharded", [False, True])
def test_a_cached_model_loads_offline(tmp_path, monkeypatch, assert_holds, folder, sharded):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    cached, commit = tmp_path / "models--owner--name", "a" * 40
    files = cached / "snapshots" / commit / folder
    files.mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    safetensors.save_file({"wte.weight": TABLE}, files / ("part" if sharded else "model.safetensors"))
    if sharded:
        (files / "model.safetensors.index.json").write_text('{"weight_map": {"wte.weight": "part"}}')
    with pytest.raises(VecsearchError, match="out of reach"):
        load("hf:owner/name")
    (files / "vocab.txt").write_text("a\nb\n")
    assert_holds(load("hf:owner/name"), "ab", TABLE[:2])


@pytest.mark.parametrize("extras", [["weights"], ["mapping"], ["weights", "mapping"]])
def test_model2vec(tmp_path, assert_holds, extras):
    tokenizers, random = pytest.importorskip("tokenizers"), np.random.default_rng(0)
    words = [f"w{number}" for number in range(700)]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    table = random.normal(size=(20 if "mapping" in extras else 700, 512)).astype(np.float16)
    mapping = random.integers(20, size=700, dtype=np.int32) if "mapping" in extras else np.arange(700)
    weights = random.uniform(0.01, 2, 700) if "weights" in extras else np.ones(700)
    tensors = {name: {"weights": weights, "mapping": mapping}[name] for name in extras}
    safetensors.save_file({"embeddings": table, **tensors}, tmp_path / "model.safetensors")
    expected = table[mapping] * weights[:, None]
    assert_holds(load(tmp_path, limit=300), words[:300], expected[:300])
    mean = SentenceEncoder(load(tmp_path), "mean").encode("w3 w699 w300")[0]
    np.testing.assert_allclose(mean, expected[[3, 699, 300]].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"mapping": np.arange(5) - 1}, "rows that its table lacks"),
        ({"mapping": np.arange(5) + 3}, "rows that its table lacks"),
        ({"mapping": np.ones(5)}, "mapping as F64"),
        ({"weights": np.ones(3)}, "3 weights for 7 tokens"),
        ({"weights": np.full(7, np.nan)}, "NaN"),
    ],
)
def test_faults_of_model2vec(model, tensors, message):
    safetensors.save_file({"embeddings": TABLE, **tensors}, model / "model.safetensors")
    with pytest.raises(VecsearchError, match=message):
        load(model)


def test_a_hub_name_needs_the_extra_and_a_folder_does_not(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(VecsearchError, match=r"vecsearch\[hf\]"):
        load("hf:owner/name")
    assert load(model).words == TOKENS


@pytest.mark.skipif(os.environ.get("VECSEARCH_TEST_HUB") != "1", reason="downloads a model")
def test_minilm(assert_holds):
    from huggingface_hub import hf_hub_download

    name = "sentence-transformers/all-MiniLM-L6-v2"
    index = load(f"hf:{name}")
    table = safetensors.load_file(hf_hub_download(name, "model.safetensors"))[
        "embeddings.word_embeddings.weight"
    ]
    tokens = Path(hf_hub_download(name, "vocab.txt")).read_text("utf-8").split("\n")[:-1]
    assert_holds(index, tokens, table)
    assert "kings" in index.nearest(["king"], k=3).words[0]
