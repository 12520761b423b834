"""The weights of the learned calculators: fetched on the host at installation, and found by name in a call.

They are pickles, which run code as they load, so a call never takes one from the workspace.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from .tool import ToolError, models_folder

# For each calculator, the extra that installs its library, and its default model.
EXTRA = {
    "mace_mp": "mace",
    "mace_off": "mace-off",
    "mace_anicc": "mace",
    "mace_polar": "mace-polar",
    "fairchem": "fairchem",
    "aimnet2": "aimnet2",
}
DEFAULT = {
    "mace_mp": "medium-mpa-0",
    "mace_off": "medium",
    "mace_anicc": "ani500k_large_CC",
    "mace_polar": "polar-1-m",
    "fairchem": "uma-s-1p1",
    "aimnet2": "aimnet2",
}


def find(calculator: str, model: str) -> Path:
    suffix = _path(calculator, "any").suffix
    installed = {file.stem: file for file in sorted((models_folder() / calculator).glob(f"*{suffix}"))}
    if model in installed:
        return installed[model]
    if (calculator, model) in FETCHED[EXTRA[calculator]]:
        remedy = f"run `holdfast tools install {EXTRA[calculator]}`"
    else:
        remedy = f"put them in {models_folder() / calculator} as NAME{suffix}"
    raise ToolError(
        f"The weights {model!r} of {calculator} are not installed (installed: {', '.join(installed) or 'none'}). "
        f"The operator can {remedy}. Ask before using another calculator."
    )


def fetch(extra: str) -> None:
    """Downloads what the extra lacks, with the library's own client. One with no weights needs nothing."""
    for calculator, model in FETCHED.get(extra, []):
        target = _path(calculator, model)
        if target.is_file():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, so that the file appears whole or not at all.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            try:
                source = DOWNLOAD[calculator](model, folder)
            except Exception as error:
                gated = " They are gated: get access to facebook/UMA and set HF_TOKEN." * (calculator == "fairchem")
                raise ToolError(f"The weights {model} of {calculator} could not be fetched: {error}{gated}") from error
            draft = shutil.copyfile(source, Path(folder, "draft"))
            draft.replace(target)


def _path(calculator: str, model: str) -> Path:
    return models_folder() / calculator / f"{model}.{'model' if calculator.startswith('mace') else 'pt'}"


def _mace(table: str) -> Callable[[str, str], str]:
    def download(model: str, folder: str) -> str:
        from mace.calculators import foundations_models

        os.environ["XDG_CACHE_HOME"] = folder
        # Given a URL, it fetches a model of any family.
        return str(foundations_models.download_mace_mp_checkpoint(getattr(foundations_models, table)[model]))

    return download


def _fairchem(model: str, folder: str) -> str:
    os.environ["FAIRCHEM_CACHE_DIR"] = folder
    from fairchem.core import pretrained_mlip
    from omegaconf import OmegaConf

    checkpoint = pretrained_mlip.resolve_checkpoint(model)
    # The energies of single atoms come from a table.
    _path("fairchem", model).with_suffix(".yaml").write_text(OmegaConf.to_yaml(checkpoint.atom_refs))
    return str(checkpoint.path)


def _aimnet2(model: str, folder: str) -> str:
    from aimnet.calculators.model_registry import get_registry_model_path

    os.environ["AIMNET_CACHE_DIR"] = folder
    return str(get_registry_model_path(model))


FETCHED = {
    "mace": [("mace_mp", DEFAULT["mace_mp"])],
    "mace-off": [("mace_off", DEFAULT["mace_off"])],
    "mace-polar": [("mace_polar", DEFAULT["mace_polar"])],
    "fairchem": [("fairchem", DEFAULT["fairchem"])],
    "aimnet2": [("aimnet2", DEFAULT["aimnet2"]), ("aimnet2", "aimnet2-nse")],
}
DOWNLOAD = {
    "mace_mp": _mace("mace_mp_urls"),
    "mace_off": _mace("mace_off_urls"),
    "mace_polar": _mace("polar_model_urls"),
    "fairchem": _fairchem,
    "aimnet2": _aimnet2,
}
