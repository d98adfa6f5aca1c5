"""`pack` with any number of threads, after being stopped, and on a disk that is too small."""

import json
import math
import shutil
import signal
import struct
import subprocess
import time

import pytest

from tests.support.edits import edit_json, file_contents

SLOWLY = ("--experts", 3, "--threads", 1)


def differing_files(first, second):
    a, b = file_contents(first), file_contents(second)
    return [name for name in a.keys() | b.keys() if a.get(name) != b.get(name)]


def stop_among_the_experts(sluice, source, how):
    """Returns the hidden folder."""
    hidden = sluice.folder / ".out.sluice-partial"
    command = sluice.command_line("pack", source, "out", *SLOWLY)
    with subprocess.Popen(command, cwd=sluice.folder, env=sluice.environment(), stderr=subprocess.DEVNULL) as process:
        while sum(journal.stat().st_size for journal in hidden.glob("journal-*")) < 100 * 16:
            assert process.poll() is None, "it finished before it could be stopped"
            time.sleep(0.002)
        process.send_signal(how)
    assert process.returncode != 0
    assert not (sluice.folder / "out").exists()
    return hidden


@pytest.mark.parametrize("threads", [1, 5])
def test_threads_do_not_change_the_output(sluice, checkpoint, tmp_path, threads):
    sluice.run("pack", checkpoint("qwen3_5_moe"), "usual", "--experts", 3)
    sluice.run("pack", checkpoint("qwen3_5_moe"), "out", "--experts", 3, "--threads", threads)
    assert differing_files(tmp_path / "usual", tmp_path / "out") == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_pack_resumes_to_the_same_bytes(sluice, checkpoint, tmp_path, how):
    source = checkpoint("bulky")
    hidden = stop_among_the_experts(sluice, source, how)
    assert "no weights" in sluice.error("pack", hidden, "other")
    resumed = sluice.json("pack", source, "out", "--experts", 3)
    whole = sluice.json("pack", source, "whole", "--experts", 3)
    assert differing_files(tmp_path / "whole", tmp_path / "out") == []
    assert not hidden.exists()
    # The error is summed over what a run converts, so it shows that the second one skipped some experts.
    assert abs(resumed["quantized"]["relative_rms"] - whole["quantized"]["relative_rms"]) > 1e-9


def test_changed_source_is_not_resumed(sluice, checkpoint_copy, tmp_path):
    source = checkpoint_copy("bulky")
    stop_among_the_experts(sluice, source, signal.SIGKILL)
    with (source / "model.safetensors").open("r+b") as file:
        header_bytes = struct.unpack("<Q", file.read(8))[0]
        header = json.loads(file.read(header_bytes))
        file.seek(next(entry for name, entry in header.items() if "embed_tokens" in name)["data_offsets"][0], 1)
        file.write(bytes(64))
    sluice.run("pack", source, "out", "--experts", 3)
    sluice.run("pack", source, "whole", "--experts", 3)
    assert differing_files(tmp_path / "whole", tmp_path / "out") == []


ON_A_SMALL_DISK = """
mount -t tmpfs -o size={size} none disk || exit 77
"$@" & pack=$!
{meanwhile}
wait $pack
echo $? $(LC_ALL=C ls -A disk)
"""
FILL_IT = """
until [ -s disk/.out.sluice-partial/journal-* ]; do kill -0 $pack || break; sleep 0.01; done
kill -STOP $pack; cat /dev/zero > disk/filler 2> /dev/null; kill -CONT $pack
"""


@pytest.mark.parametrize("meanwhile", [False, True])
def test_full_disk_is_named_and_leaves_no_model(sluice, checkpoint, tmp_path, meanwhile):
    (tmp_path / "disk").mkdir()
    script = ON_A_SMALL_DISK.format(size="64m" if meanwhile else "1m", meanwhile=FILL_IT if meanwhile else "")
    launcher = ["unshare", "--map-root-user", "--mount", "bash", "-c", script, "bash"]
    output = sluice.attempt("pack", checkpoint("bulky"), "disk/out", *SLOWLY, launcher=launcher)
    if output.status != 0:
        pytest.skip(f"no small disk can be mounted here: {output.stderr}")
    assert output.stdout.split() == (["1", ".out.sluice-partial", "filler"] if meanwhile else ["1"])
    assert ("the disk is full" if meanwhile else "not enough space") in output.stderr


def test_free_space_is_checked_first(sluice, checkpoint_copy, tmp_path):
    """The source is a hole of more than 2 TiB."""
    source = checkpoint_copy("qwen3")
    if shutil.disk_usage(tmp_path).free > 1 << 41:
        pytest.skip("this disk has room for it")
    config = json.loads((source / "config.json").read_text())
    larger = {config["hidden_size"]: 1 << 17, config["vocab_size"]: 1 << 22}
    edit_json(source / "config.json", hidden_size=1 << 17, vocab_size=1 << 22)
    with (source / "model.safetensors").open("r+b") as file:
        header, end = json.loads(file.read(struct.unpack("<Q", file.read(8))[0])), 0
        del header["__metadata__"]
        for entry in header.values():
            shape = [larger.get(size, size) for size in entry["shape"]]
            entry |= {"dtype": "F16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
        text = json.dumps(header).encode()
        file.seek(0)
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    assert "not enough space" in sluice.error("pack", source, "out")
    shutil.rmtree(source)
    assert list(tmp_path.iterdir()) == []
