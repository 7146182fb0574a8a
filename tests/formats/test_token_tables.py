import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from vecsearch import VecsearchError, load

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
        assert json.loads(index.embeddings.tokenizer) == TOKENIZER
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

    def download(name, file):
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
