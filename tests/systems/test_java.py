"""The Java binding on the JDK, with a model that lies in a zip file as it does in an APK."""

import subprocess
import zipfile

import rushlight
from support import BUILD, ROOT


def test_the_binding(tmp_path):
    digits, model = ROOT / "examples/digits", tmp_path / "digits.rush"
    rushlight.compile(digits / "digits.pt2").save(model)
    with zipfile.ZipFile(tmp_path / "app.apk", "w") as archive:
        archive.write(model, "assets/digits.rush")
    offset = (tmp_path / "app.apk").read_bytes().index(model.read_bytes())

    javac = "javac", "-Xlint:all", "-Werror", "-d", tmp_path, "-cp", tmp_path
    subprocess.run(
        [*javac, "--release", "8", *(ROOT / "bindings/java").glob("*/*.java")], check=True
    )
    subprocess.run([*javac, ROOT / "tests/systems/BindingTest.java"], check=True)
    java = (
        "java",
        "-ea",
        "-Xcheck:jni",
        f"-Djava.library.path={BUILD}",
        "-cp",
        tmp_path,
        "BindingTest",
    )
    files = model, digits / "digits.npy", ROOT / "tests/compat/0.1.0/stateful.rush"
    with open(tmp_path / "app.apk", "rb") as apk:
        part = map(str, (apk.fileno(), offset, model.stat().st_size))
        done = subprocess.run(
            [*java, *files, *part],
            pass_fds=[apk.fileno()],
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert done.stdout == "passed\n", done.stdout + done.stderr
