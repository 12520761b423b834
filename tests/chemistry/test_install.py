import hashlib

import pytest
from conftest import PACK


@pytest.fixture
def install(monkeypatch, tmp_path):
    """The module, with a hub whose files hold their own names."""
    monkeypatch.syspath_prepend(PACK)
    from chemistry import embeddings, install

    def download(_repository, name, revision):
        (tmp_path / "download").write_text(name)
        return tmp_path / "download"

    monkeypatch.setattr(embeddings, "models_folder", lambda: tmp_path / "models")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return install


def test_wrong_weights_are_refused_and_the_extras_still_fetched(install, monkeypatch, tmp_path):
    fetched = []
    monkeypatch.setattr(install.weights, "fetch", fetched.append)
    with pytest.raises(install.ToolError, match=r"(?s)document search.*SHA-256.*All else is installed"):
        install.install(["mace"])
    assert fetched == ["mace"] and not (tmp_path / "models").exists()
    with pytest.raises(install.ToolError, match="holdfast tools install"):
        install.embeddings.embed("huggingface", "", ["text"])


def test_weights_are_fetched_once(install, monkeypatch, tmp_path):
    digests = {name: hashlib.sha256(name.encode()).hexdigest() for name in install.embeddings._SHA256}
    monkeypatch.setattr(install.embeddings, "_SHA256", digests)
    install.install([])
    assert sorted(file.name for file in tmp_path.glob("models/*/*")) == ["model.onnx", "tokenizer.json"]
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    install.install([])
