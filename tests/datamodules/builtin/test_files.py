import gzip
import hashlib
import socket
import struct

import numpy as np
import pytest

from datamodules.builtin import mnist, uci
from datamodules.core.downloads import data_directory, fetch
from datamodules.core.errors import InputError
from tests.helpers import file_server

CHECKSUM = "sha256:" + hashlib.sha256(b"right").hexdigest()


@pytest.fixture
def server(tmp_path):
    (tmp_path / "good").write_bytes(b"right")
    (tmp_path / "bad").write_bytes(b"wrong")
    with file_server(tmp_path) as address:
        yield address


def test_a_download_falls_back_to_the_next_mirror(server, tmp_path, capsys):
    urls = [f"{server}/absent", f"{server}/bad", f"{server}/good"]
    assert fetch(tmp_path / "data/a/b.txt", urls, CHECKSUM).read_bytes() == b"right"
    assert "100%" in capsys.readouterr().err


def test_a_download_is_as_readable_as_any_new_file(server, tmp_path):
    (tmp_path / "new").touch()
    fetched = fetch(tmp_path / "fetched", [f"{server}/good"], CHECKSUM)
    assert fetched.stat().st_mode == (tmp_path / "new").stat().st_mode


def test_a_corrupt_download_leaves_nothing(server, tmp_path):
    with pytest.raises(InputError, match="corrupt download"):
        fetch(tmp_path / "data/b.txt", [f"{server}/bad"], CHECKSUM)
    assert not list((tmp_path / "data").iterdir())


def test_a_file_that_is_there_is_used_as_it_is(server, tmp_path):
    assert fetch(tmp_path / "bad", [f"{server}/good"], CHECKSUM).read_text() == "wrong"


def test_without_a_network_the_message_names_address_and_place(tmp_path):
    with socket.socket() as closed:  # Bound but not listening, so it refuses.
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/b.txt"
        with pytest.raises(InputError) as error:
            fetch(tmp_path / "a/b.txt", [url], CHECKSUM)
    assert f"{url} (no connection)" in str(error.value)
    assert str(tmp_path / "a" / "b.txt") in str(error.value)


def test_the_flag_wins_over_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("STUDY_DATA_DIR", str(tmp_path))
    assert (data_directory(), data_directory(tmp_path / "x")) == (tmp_path, tmp_path / "x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "0 rows, not 308"),
        ("1 2 3 4 5 6 7\n" * 100, "100 rows, not 308"),
        ("1 2 3\n" * 308, "3 columns, not 7"),
        ("1 2 3 4 5 6 7\n" * 307 + "1 2 3 4 5 6 nan", "row 308"),
        ("<html>Not found</html>", "html"),
    ],
)
def test_a_damaged_uci_file_is_named(tmp_path, text, cause):
    (tmp_path / "uci").mkdir()
    (tmp_path / "uci" / "yacht.txt").write_text(text)
    with pytest.raises(InputError, match=f"yacht.txt.*{cause}"):
        uci.load("yacht", tmp_path)


def write_idx(path, values):
    header = struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes()))


def test_mnist_keeps_its_official_test_set(tmp_path, server, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(20, 28, 28))
    labels = np.arange(20) % 10
    for part, rows in (("train", slice(12)), ("t10k", slice(12, 17))):
        write_idx(tmp_path / f"mnist/{part}-images-idx3-ubyte.gz", images[rows])
        write_idx(tmp_path / f"mnist/{part}-labels-idx1-ubyte.gz", labels[rows])
    monkeypatch.setitem(mnist._MIRRORS, "fashion-mnist", (f"{server}/",))
    assert mnist.load("mnist", tmp_path).outliers is None  # The server lacks them.
    write_idx(tmp_path / "fashion-mnist/t10k-images-idx3-ubyte.gz", images[17:])
    loaded = mnist.load("mnist", tmp_path)
    info = loaded.info
    assert (info.train_rows, info.validation_rows, info.test_rows) == (10, 2, 5)
    assert np.array_equal(np.vstack([loaded.features, loaded.outliers]), images.reshape(20, 784))
    assert np.array_equal(loaded.targets, labels[:17])

    path = tmp_path / "mnist/train-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"train-images.*damaged"):
        mnist.load("mnist", tmp_path)


@pytest.mark.parametrize("name", uci.SETS)
def test_the_real_uci_files_have_the_pinned_checksums(name, real_data):
    spec, loaded = uci.SETS[name], uci.load(name, real_data)
    content = (real_data / "uci" / f"{name}.txt").read_bytes()
    assert hashlib.sha256(content).hexdigest() == uci.SHA256[name]
    first = [float(word) for word in content.splitlines()[0].split()]
    assert [*loaded.features[0], loaded.targets[0]] == first[: spec.target + 1]


def test_the_real_mnist_test_labels(real_data):
    labels = mnist.read_idx(real_data / "mnist/t10k-labels-idx1-ubyte.gz", ()).ravel()
    assert (len(labels), labels[:5].tolist()) == (10_000, [7, 2, 1, 0, 4])
