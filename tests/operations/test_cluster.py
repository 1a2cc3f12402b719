"""The chart in a real API server, and its pods' commands as local processes."""

import json
import os
import re
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
from cryptography import x509

from kctl.remote import Remote
from kctl_core.errors import KctlError
from kctl_core.job import load_job
from kctl_proto.transport import Address, Tls
from tests.fleet.postgres import Postgres
from tests.helpers import free_port
from tests.operations.kubernetes import Release, api_server
from tests.operations.pods import Pod
from tests.operations.tools import CHART, documents

EVERYWHERE = {"kctl-coordinator", "kctl-agent-nvidia"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as started:
        started.define_custom_kinds()
        yield started


def secrets_of(release):
    return {name: secret["data"] for name, secret in release.all("Secret").items()}


@pytest.mark.parametrize(
    ("name", "pods", "has_volume"),
    [
        ("plain", EVERYWHERE, True),
        ("kuberay", {*EVERYWHERE, "ray-head", "ray-worker"}, True),
        ("postgres", EVERYWHERE, False),
        ("mixed", {*EVERYWHERE, "kctl-agent-amd"}, True),
    ],
)
def test_it_installs_and_upgrades(cluster, name, pods, has_volume):
    release, examples = Release(cluster, name), [] if name == "plain" else [name]
    release.helm("install", examples)
    secrets, before = secrets_of(release), release.pods()
    assert before.keys() == pods
    assert secrets.keys() == {"kctl-tokens", "kctl-ca", "kctl-coordinator-tls", "kctl-agent-tls"}
    assert len(set(secrets["kctl-tokens"].values())) == 5
    assert bool(release.all("PersistentVolumeClaim")) == has_volume
    for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule", "NetworkPolicy"):
        assert release.all(kind), kind
    for pod in before.values():  # only a real pod is checked whole, and against the security standard
        release.create("Pod", "trial", "?dryRun=All&fieldValidation=Strict", spec=pod["spec"])

    release.helm("upgrade", examples, {"coordinator": {"leaseSeconds": 30}})
    after = release.pods()
    assert secrets_of(release) == secrets
    assert "--lease=30" in after.pop("kctl-coordinator")["spec"]["containers"][0]["args"]
    assert after.items() <= before.items(), "the other pods must not restart"


def test_the_security_standard_is_really_enforced(cluster):
    spec = {"containers": [{"name": "root", "image": "any"}]}
    release = Release(cluster, "enforced")
    release.create("ServiceAccount", "default")
    with pytest.raises(OSError, match="violates PodSecurity"):
        release.create("Pod", "trial", "?dryRun=All", spec=spec)


def test_the_job_that_lends_gpus_is_admitted(cluster):
    (job,) = documents(CHART.parent / "deploy/kubernetes/agent-job.yaml")
    release, trial = Release(cluster, "lending"), "?dryRun=All&fieldValidation=Strict"
    release.create("ServiceAccount", "default")
    assert cluster.call("POST", f"/apis/batch/v1/namespaces/lending/jobs{trial}", job)["kind"] == "Job"
    release.create("Pod", "trial", trial, spec=job["spec"]["template"]["spec"])


def test_secrets_change_only_when_asked(cluster):
    release = Release(cluster, "renewal")
    release.helm("install", ["kuberay"])
    secrets, pods, ray = secrets_of(release), release.pods(), release.all("RayCluster").keys()

    names = {"tls": {"extraNames": ["kctl.example.com", "192.0.2.7"]}}
    release.helm("upgrade", ["kuberay"], names | {"ray": {"workers": {"replicas": 5}}})
    assert {name for name, data in secrets_of(release).items() if data != secrets[name]} == {
        "kctl-coordinator-tls"
    }
    assert {name for name, pod in release.pods().items() if pod != pods[name]} == {"kctl-coordinator"}
    assert release.all("RayCluster").keys() == ray, "more workers need no new cluster"
    certificate = x509.load_pem_x509_certificate(release.data("Secret", "kctl-coordinator-tls")["tls.crt"])
    certificate.verify_directly_issued_by(
        x509.load_pem_x509_certificate(release.data("Secret", "kctl-ca")["tls.crt"])
    )
    held = {
        str(name.value)
        for name in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    }
    assert held >= {"kctl-coordinator.renewal.svc", "kctl.example.com", "192.0.2.7", "127.0.0.1"}

    secrets, pods = secrets_of(release), release.pods()
    for name in ("kctl-ca", "kctl-tokens"):
        cluster.call("DELETE", f"{release.path('Secret')}/{name}")
    cluster.helm("upgrade", "kctl", CHART, "-n", "renewal", "--reuse-values")
    assert all(data != secrets[name] for name, data in secrets_of(release).items())
    assert all(release.pods()[name] != pods[name] for name in EVERYWHERE)
    assert not release.all("RayCluster").keys() & ray

    cluster.helm("uninstall", "kctl", "-n", "renewal")
    assert not release.pods()
    assert "deletionTimestamp" not in release.all("PersistentVolumeClaim")["kctl-store"]["metadata"]


def test_monitors_find_their_targets_and_carry_the_rules_and_dashboards(cluster):
    release = Release(cluster, "watched")
    values = {"monitoring": {"labels": {"release": "stack"}, "disabledAlerts": ["KctlGpuMissing"]}}
    release.helm("install", values=values | {"tls": {"enabled": False}})
    service, agent = release.all("Service")["kctl-coordinator"], release.pods()["kctl-agent-nvidia"]
    ((by_service,), (by_pod,), (rules,)) = (
        release.all(kind).values() for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule")
    )
    assert all(each["metadata"]["labels"]["release"] == "stack" for each in (by_service, by_pod, rules))
    assert by_service["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert by_service["spec"]["endpoints"][0]["port"] in {port["name"] for port in service["spec"]["ports"]}
    assert (
        service["spec"]["selector"].items()
        <= release.pods()["kctl-coordinator"]["metadata"]["labels"].items()
    )
    assert by_pod["spec"]["selector"]["matchLabels"].items() <= agent["metadata"]["labels"].items()
    ports = {port["name"] for port in agent["spec"]["containers"][0]["ports"]}
    assert by_pod["spec"]["podMetricsEndpoints"][0]["port"] in ports

    written = [rule for group in documents(CHART / "alerts.yaml")[0]["groups"] for rule in group["rules"]]
    stored = [rule for group in rules["spec"]["groups"] for rule in group["rules"]]
    assert stored == [rule for rule in written if rule["alert"] != "KctlGpuMissing"]
    boards = {name: json.loads(text) for name, text in release.data("ConfigMap", "kctl-dashboards").items()}
    assert boards == {path.name: json.loads(path.read_text()) for path in CHART.glob("dashboards/*.json")}


class LocalRelease(Release):
    """Its ports are free ones on loopback."""

    def install(self, examples=(), **values):
        self.port = free_port()
        local = {
            "listenHost": "127.0.0.1",
            "coordinator": {"ports": {"grpc": self.port, "http": free_port()}, "lanes": 1},
            "agentPorts": {"grpc": free_port(), "http": free_port()},
            "ray": {"ports": {"gcs": free_port()}},
        }
        return self.helm("install", examples, local | values)

    def connect(self, token, certificate=None):
        own = self.data("Secret", certificate) if certificate else {}
        tls = Tls(
            own.get("tls.crt"), own.get("tls.key"), self.data("Secret", "kctl-coordinator-tls")["ca.crt"]
        )
        return closing(Remote(Address("127.0.0.1", self.port), self.token(token), tls))

    def token(self, name):
        return self.data("Secret", "kctl-tokens")[name].decode()


def start_pods(stack, release, folder, *names):
    pods = {name: stack.enter_context(Pod(release, name, folder)).start() for name in names}
    pods["kctl-agent-nvidia"].containers["agent"].wait_for("registered")
    return pods


def run_job(remote, path):
    *_, status = remote.watch(job := remote.submit(load_job(path)))
    assert (status.state, status.verdict) == ("finished", "passed"), status
    return remote.result(job)


def listening_hosts(pods):
    services = [service for pod in pods.values() for service in pod.containers.values()]
    family = [process for s in services for process in (psutil.Process(s.process.pid), *s.descendants())]
    sockets = []
    for process in family:
        with suppress(psutil.NoSuchProcess):  # a job's processes are just ending
            sockets += process.net_connections()
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}


def test_the_default_pods_run_a_job_and_a_schedule(cluster, cases, kctl, tmp_path):
    release = LocalRelease(cluster, "local")
    suite = {
        path.name: path.read_text()
        for path in (cases / "validate").glob("*")
        if path.suffix in (".cu", ".py")
    }
    release.create(
        "ConfigMap", "suite", data=suite | {"saxpy.yaml": (cases / "validate/saxpy.yaml").read_text()}
    )
    notes = release.install(
        schedules=[{"name": "nightly", "cron": "0 2 1 1 *", "time_zone": "Asia/Tokyo", "jobs": ["*.yaml"]}],
        suiteConfigMap="suite",
        agents={"nvidia": {"labels": {"rack": "<b>a|b $(HOME)"}, "compileProcesses": 1}},
    )
    assert f"KCTL_COORDINATOR=127.0.0.1:{release.port}" in notes
    with ExitStack() as stack:
        pods = start_pods(stack, release, tmp_path, "kctl-coordinator", "kctl-agent-nvidia")
        remote = stack.enter_context(release.connect("submit"))
        (node,) = remote.nodes()
        assert node.name == "gpu-node-1"
        assert dict(node.devices[0].device.labels) == {"pool": "nvidia", "rack": "<b>a|b $(HOME)"}
        assert run_job(remote, cases / "validate/saxpy.yaml").cases[0].device.node == "gpu-node-1"
        with release.connect("read") as reader, pytest.raises(KctlError):
            reader.submit(load_job(cases / "validate/saxpy.yaml"))
        (tmp_path / "ca.crt").write_bytes(release.data("Secret", "kctl-coordinator-tls")["ca.crt"])
        as_the_notes_say = {
            "KCTL_COORDINATOR": f"127.0.0.1:{release.port}",
            "KCTL_TOKEN": release.token("admin"),
            "KCTL_TLS_CA": str(tmp_path / "ca.crt"),
            "KCTL_TLS_SERVER_NAME": re.search(r"KCTL_TLS_SERVER_NAME=(\S+)", notes)[1],
        }
        night = kctl("schedule", "run", "nightly", "--format", "json", env=os.environ | as_the_notes_say)
        assert (night.returncode, len(night.json["jobs"])) == (0, 1), night.stdout
        assert listening_hosts(pods) == {"127.0.0.1"}
        assert pods["kctl-agent-nvidia"].containers["agent"].stop() == 0
        assert pods["kctl-coordinator"].containers["coordinator"].stop() == 0


def test_the_pods_run_a_job_on_kuberay_and_postgres_under_mutual_tls(cluster, cases, tmp_path):
    release = LocalRelease(cluster, "larger")
    with ExitStack() as stack:
        postgres = Postgres(tmp_path)
        stack.callback(postgres.stop)
        release.create("Secret", "kctl-database", stringData={"url": postgres.new_database()})
        release.install(["kuberay", "postgres"], tls={"mutual": True}, agentDefaults={"compileProcesses": 1})
        names = ("ray-head", "ray-worker", "kctl-coordinator", "kctl-agent-nvidia")
        pods = start_pods(stack, release, tmp_path, *names)
        run_job(
            stack.enter_context(release.connect("admin", "kctl-client-tls")), cases / "validate/saxpy.yaml"
        )
        coordinator = pods["kctl-coordinator"].containers["coordinator"]
        assert coordinator.wait_for("listening")["store"].startswith("postgresql")
        assert "raylet" not in {process.name() for process in coordinator.descendants()}
        assert listening_hosts(pods) == {"127.0.0.1"}
