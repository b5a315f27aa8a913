import subprocess

from tests.cli.support import Rackwise
from tests.programs import require
from tests.servers import Server


def test_a_token_comes_from_a_file_or_a_variable(tmp_path):
    token = "a-token-for-this-test-only-0123456789"
    (tmp_path / "tokens").write_text(f"write {token}\n")
    (tmp_path / "token").write_text(f"{token}\r\n")
    with Server(tmp_path, "--token-file", tmp_path / "tokens") as server:
        served = Rackwise("--server", server.address)
        assert "--token-file" in served("get", "nodes", status=1).stderr
        served("get", "nodes", "--token-file", tmp_path / "token")
        served("get", "nodes", env={"RACKWISE_TOKEN": token})


def test_mutual_tls(tmp_path):
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run([require("openssl"), *request.split()], cwd=tmp_path, check=True)
    cert = tmp_path / "cert.pem"
    pair = ("--tls-cert", cert, "--tls-key", tmp_path / "key.pem")
    with Server(tmp_path, *pair, "--tls-client-ca", cert) as server:
        served = Rackwise("--server", server.address, "--tls-ca", cert)
        assert served.json("get", "nodes", *pair) == {"nodes": []}
        served("get", "nodes", "--timeout", 0.5, status=1)
