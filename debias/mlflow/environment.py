"""What a logged model needs to run elsewhere. debias is on no index, so it goes along as code."""

import platform
import shutil
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import debias.adapters
from debias.mlflow.fetching import require_mlflow

# What loading and predicting import, by the names of the modules.
_ALWAYS = ("filelock", "joblib", "llvmlite", "narwhals", "numba", "numpy", "pandas", "scipy")
_NO_CACHES = shutil.ignore_patterns("__pycache__", ".*")


def copy_code(folder: Path, code_paths: Sequence[str | Path]) -> None:
    """In a checkout, the adapters lie beside the package."""
    package = folder / "debias"
    shutil.copytree(Path(__file__).parents[1], package, ignore=_NO_CACHES)
    shutil.copytree(
        debias.adapters.__path__[0], package / "adapters", ignore=_NO_CACHES, dirs_exist_ok=True
    )
    for path in map(Path, code_paths):
        if path.is_dir():
            shutil.copytree(path, folder / path.resolve().name, ignore=_NO_CACHES)
        else:
            shutil.copy(path, folder)


def pinned_requirements(modules: Iterable[str]) -> list[str]:
    """The installed versions of whatever provides these modules, and those always needed."""
    providers = metadata.packages_distributions()
    wanted = {*_ALWAYS, "sklearn", *modules} - {"debias"}
    names = {name for module in wanted for name in providers.get(module, ())}
    pins = sorted(f"{name}=={metadata.version(name)}" for name in names)
    return [f"mlflow=={require_mlflow().__version__}", *pins]


def write_environment(folder: Path, requirements: Sequence[str]) -> None:
    """The three files that MLflow's environment managers read."""
    import yaml

    python = platform.python_version()
    conda = [f"python={python}", "pip", {"pip": list(requirements)}]
    files = {
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "python_env.yaml": yaml.safe_dump(
            {
                "python": python,
                "build_dependencies": ["pip"],
                "dependencies": ["-r requirements.txt"],
            }
        ),
        "conda.yaml": yaml.safe_dump(
            {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": conda}
        ),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
