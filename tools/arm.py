"""Run the package as on Arm processors, under QEMU. That takes Debian's apt, but not root.

python3 tools/run.py python tools/arm.py quick     the tests that CI runs
python3 tools/run.py python tools/arm.py tests     the contract, the bounds, the text parser and the encoder
python3 tools/run.py python tools/arm.py cycles    llvm-mca's estimates for the loops of the compiled scans

Everything is unpacked into .venv/arm. `quick` has the bounds, samples of the text parser and the splitter, and saved
indexes that go to x86 and back. It skips only where apt cannot fetch QEMU. `cycles` fails if a product spills registers
or is under 80% of sdot's peak. llvm-mca 19 gives these cycles for eight dimensions of sixteen rows, all in cache:

                  four queries, sdot   four queries, smmla   one query, four bits   unpacking
Neoverse N1       16.0                                       8.0                    20
Neoverse N2       16.0                 9.0                   8.0                    16 to 18
Neoverse V1, V2   8.0                  4.7                   4.0                    8 to 12
Apple M1          10.7                                       5.3                    9

The first column is each model's peak for sdot. LLVM's Apple model is a rough one, so macOS does not use smmla.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
HOME = PROJECT / ".venv" / "arm"
ROOT, SITE, HOST = HOME / "root", HOME / "site", HOME / "host"
PYTHON = ROOT / "usr" / "bin" / "emulated"
LLVM = "llvm-19"

PROCESSORS = {
    # LLVM's name: the path to expect, QEMU's processor, and the features that LLVM would list there.
    "generic": ("neon", "neoverse-n1", ""),
    "neoverse-v1": ("i8mm", "max,sve256=on,pauth-impdef=on", "+neon,+lse,+sve"),
    "apple-m1": ("neon", "neoverse-n1", ""),
    "cortex-a72": ("blas", "cortex-a72", "+neon"),
}
"""LLVM says "generic" for a processor that it does not know, as in a container on a Mac."""

PATHS, BOUNDS, ENGINES = (
    f"tests/search/test_{name}.py" for name in ("instruction_paths", "bounds", "engines")
)
PARSER, ENCODER = "tests/formats/test_text.py", "tests/sentences/test_encoder.py"
SCAN = PATHS, f"{ENGINES}::test_the_scorer_stays_within_its_stated_error"
SUITES = {
    "quick": {
        "generic": (*SCAN, BOUNDS),
        "neoverse-v1": (
            *SCAN,
            f"{BOUNDS}::test_tails_that_point_the_same_way",
            f"{PARSER}::test_numbers_equal_numpys",
            "tests/sentences/test_splitter.py::test_agrees_with_a_regular_expression",
        ),
    },
    "tests": {
        "generic": (PATHS, BOUNDS, ENGINES, PARSER, ENCODER, "tests/sentences/test_splitter.py"),
        "neoverse-v1": (PATHS, BOUNDS, ENGINES),
        "cortex-a72": (*SCAN, f"{ENGINES}::test_other_formulas_match_float64"),
    },
}

MODELS = {
    "generic": ("neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2"),
    "neoverse-v1": ("neoverse-n2", "neoverse-v1", "neoverse-v2"),
    "apple-m1": ("apple-m1",),
}
"""For the code of each processor, the models to estimate it on."""
LEAST_SHARE = 0.8
BOTH_SCANS = """
import vecsearch
index = vecsearch.load()
index.nearest(index.words[:8], engine="screen")
vecsearch.score_analogies(index, restrict_vocab=500, engine="screen")
"""


class Unavailable(Exception):
    pass


def unpack(folder: Path, *packages: str, architecture: str | None = None) -> None:
    """Debian's packages and all that they need, apart from the system's own."""
    if not shutil.which("apt-get"):
        raise Unavailable("there is no apt-get")
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        (state / "lists" / "partial").mkdir(parents=True)
        (state / "archives" / "partial").mkdir(parents=True)
        (state / "status").touch()
        options = {
            "Dir::State": state,
            "Dir::Cache": state,
            "APT::Sandbox::User": "root",
            "Debug::NoLocking": 1,
        }
        if architecture:
            options |= {"APT::Architecture": architecture, "APT::Architectures": architecture}
        options["Dir::State::status"] = state / "status" if architecture else "/var/lib/dpkg/status"
        apt = ["apt-get", "-qqy", *(f"-o{key}={value}" for key, value in options.items())]
        subprocess.run([*apt, "update"], capture_output=True)  # Some sources may lack the architecture.
        download = [*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages]
        if (done := subprocess.run(download, capture_output=True, text=True)).returncode:
            raise Unavailable(f"apt cannot fetch {', '.join(packages)}: {done.stderr.strip()}")
        folder.mkdir(parents=True, exist_ok=True)
        for package in (state / "archives").glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, folder], check=True)


def set_up() -> None:
    """Make PYTHON, unless that was done for these very dependencies."""
    needs = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    needs += ["hypothesis", "pytest", "pytest-xdist"]
    stamp = HOME / f"installed-{hashlib.sha256(repr(needs).encode()).hexdigest()[:16]}"
    if not stamp.exists():
        print(f"Installing QEMU and Python for Arm into {HOME}. This is done once.", file=sys.stderr)
        shutil.rmtree(HOME, ignore_errors=True)
        unpack(HOST, "qemu-user-static")
        unpack(ROOT, "python3", "libstdc++6", "libgomp1", architecture="arm64")
        version = (ROOT / "usr" / "bin" / "python3").resolve().name.removeprefix("python")
        platforms = [
            f"--platform=manylinux{tag}_aarch64" for tag in ("2014", *(f"_2_{i}" for i in range(17, 35)))
        ]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target", SITE]
        subprocess.run([*pip, "--python-version", version, *platforms, *needs], check=True)
        stamp.touch()
    # With -0, tests that start sys.executable come back to this script.
    qemu = HOST / "usr/bin/qemu-aarch64-static", "-L", ROOT, "-0", PYTHON, ROOT / "usr/bin/python3"
    PYTHON.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} "$@"\n')
    PYTHON.chmod(0o755)


def emulate(processor: str, *arguments: str) -> bool:
    """Run PYTHON, and print what it wrote. Returns whether it succeeded."""
    path, emulated, features = PROCESSORS[processor]
    own = {
        "QEMU_CPU": emulated,
        "NUMBA_CPU_NAME": processor,  # LLVM would read the host's /proc/cpuinfo.
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(HOME / "kernels" / processor),
        "PYTHONPATH": f"{PROJECT}:{SITE}",
    }
    host = ["env", *(f"--unset={name}" for name in own), f"PYTHONPATH={PROJECT}", sys.executable]
    own |= {"VECSEARCH_TEST_PATH": path, "VECSEARCH_TEST_HOST": shlex.join(host)}
    others = {k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS_", "PYTHON", "VECSEARCH_"))}
    done = subprocess.run([PYTHON, *arguments], env=others | own, cwd=PROJECT, capture_output=True, text=True)
    print(f"As {processor}, with the {path} path\n{done.stdout}{done.stderr}", flush=True)
    return not done.returncode


def llvm(program: str, *arguments: str | Path, lines: list[str] | None = None) -> str:
    libraries = ":".join(map(str, (HOST / "usr/lib").glob("*-linux-gnu")))
    command = ["env", f"LD_LIBRARY_PATH={libraries}", HOST / "usr/lib" / LLVM / "bin" / program, *arguments]
    return subprocess.run(
        command, input="\n".join(lines or ()), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def inner_loops(kernel: Path) -> Iterator[list[str]]:
    """The loops with no other branch in them, of a file in the kernel cache."""
    content = kernel.read_bytes()
    (code := HOME / "kernel.o").write_bytes(content[content.index(b"\x7fELF") :])
    run: dict[int, str] = {}
    for line in llvm("llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+all", code).splitlines():
        if not (found := re.match(r"\s*([0-9a-f]+):\s+([^/<]+)", line)):
            continue
        run[int(found[1], 16)] = text = found[2].strip()
        if re.match(r"(b|bl|br|blr|ret|[ct]bn?z)\b", text):
            if (target := re.search(r" ?0x([0-9a-f]+)$", text)) and (start := int(target[1], 16)) in run:
                run[max(run)] = f"{text[: target.start()]} ."
                yield [one for place, one in run.items() if place >= start]
            run = {}


def cycles_of(model: str, loop: list[str]) -> float:
    report = llvm("llvm-mca", "-mtriple=aarch64", f"-mcpu={model}", "--iterations=1000", "--json", lines=loop)
    return json.loads(report)["CodeRegions"][0]["SummaryView"]["TotalCycles"] / 1000


def report_cycles(processor: str) -> bool:
    """Print a line for each loop and model. Returns whether the products spill nothing and come close to the peak."""
    verdicts = []
    for kernel in sorted((HOME / "kernels" / processor).rglob("*.kernel")):
        scan = "table" if "scan_table" in kernel.name else "direct"
        for loop in inner_loops(kernel):
            names = [line.split()[0] for line in loop]
            products = names.count("sdot") + 2 * names.count("smmla")
            job = "unpacking" if "sli" in names else "four bits" if "ushr" in names else "product"
            if not (products or job == "unpacking"):
                continue
            spills = sum(bool(re.match(r"(ld|st).*\[(sp|x29, #-)", line)) for line in loop)
            for model in MODELS[processor]:
                peak = cycles_of(model, [f"sdot v{i}.4s, v30.16b, v31.4b[0]" for i in range(24)]) / 24
                share = products * peak / (cycles := cycles_of(model, loop))
                print(
                    f"{PROCESSORS[processor][0]} {scan:7}{job:10}on {model:12}"
                    f"{cycles:6.1f} cycles, {spills} spills"
                    + f", {share:4.0%} of sdot's peak"
                    * bool(products)
                )
                if job == "product":
                    verdicts.append(share >= LEAST_SHARE and not spills)
    return bool(verdicts) and all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=[*SUITES, "cycles"])
    job = parser.parse_args().job
    try:
        set_up()
        if job == "cycles" and not (HOST / "usr/lib" / LLVM).exists():
            unpack(HOST, LLVM)
    except Unavailable as reason:
        print(f"SKIPPED: nothing was run on Arm, as {reason}", file=sys.stderr)
        return 0 if job == "quick" else 1
    if job == "cycles":
        runs = dict.fromkeys(MODELS, ("-c", BOTH_SCANS))
    else:
        runs = {
            name: ("-m", "pytest", "-q", "-pno:cacheprovider", *tests) for name, tests in SUITES[job].items()
        }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda name: emulate(name, *runs[name]), runs))
    if job == "cycles":
        passed += map(report_cycles, MODELS)
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
