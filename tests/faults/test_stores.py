"""How other stores, and AWS's credentials, differ from MinIO with fixed keys."""

import json
import os

import pytest
from buckets import read_until

from datasets_on_disk import DETECTION, check, classes, put, yolo
from harness import assert_same_run
from local_bucket import BUCKET, KEY_ID, SECRET, Answer

NO_KEYS = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], "")


def conditions_in(method, headers):
    return [
        headers[name] for name in ("If-Match", "If-None-Match") if method == "PUT" and headers[name]
    ]


def ceph(method, path, headers):
    return (
        Answer(412, "PreconditionFailed")
        if '"' in "".join(conditions_in(method, headers))
        else None
    )


def backblaze(method, path, headers):
    return Answer(501, "NotImplemented") if conditions_in(method, headers) else None


def far_region(method, path, headers):
    is_signed_for_it = "/eu-west-1/" in headers["Authorization"]
    return (
        None
        if is_signed_for_it
        else Answer(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
    )


def busy_once(status):
    seen = set()

    def rule(method, path, headers):
        is_first = (method, path) not in seen and ("manifest" in path or "status" in path)
        seen.add((method, path))
        return Answer(status, "Busy") if is_first else None

    return rule


STORES = {"ceph": ceph, "backblaze": backblaze, "region": far_region}
STORES |= {str(status): busy_once(status) for status in (409, 429, 502, 504)}


@pytest.mark.parametrize("store", STORES)
def test_a_run_stops_and_resumes_on_a_store_with_ways_of_its_own(project, bucket, store):
    bucket.proxy.store = STORES[store]
    for step in (2, 4):
        error = bucket.train("--resume", "--stop-at-step", step).stderr
        assert "no conditional writes" in error if store == "backblaze" else error == ""
    assert_same_run(bucket.copy(), project.train("unbroken", "--stop-at-step", 4))
    assert json.loads(project.cairn("status", "--json", bucket.url).stdout)["state"] == "stopped"


def test_a_missing_key_may_be_denied_as_aws_does_under_the_policy(project, bucket):
    def deny_missing(method, path, headers):
        key = bucket.proxy.key_in(path)
        is_missing = method in ("HEAD", "GET") and key and key not in bucket.minio.keys(key)
        return Answer(403, "AccessDenied") if is_missing else None

    bucket.proxy.store = deny_missing
    for step in (1, 2):
        assert bucket.train("--resume", "--stop-at-step", step).stderr == ""
    assert bucket.steps() == [1, 2]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(Answer(400, "ExpiredToken"), "have expired"), (Answer(403, "RequestTimeTooSkewed"), "clock")],
)
def test_what_a_restart_may_mend_is_named_and_is_not_exit_2(bucket, answer, cause):
    bucket.proxy.store = lambda method, path, headers: answer
    assert cause in bucket.train(code=1).stderr


def upload_images(project, bucket):
    put(project, classes("d", each=20))
    for path in project.path.glob("d/*/*"):
        bucket.minio.write(f"{bucket.name}/{path.relative_to(project.path)}", path.read_bytes())
    return f"{bucket.url}/d"


def test_a_public_bucket_needs_no_keys_and_an_image_takes_no_head(project, bucket):
    url = upload_images(project, bucket)
    assert "no AWS credentials" in check(project, url, env=NO_KEYS, code=2).stderr
    statement = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    statement["Resource"] = [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    bucket.minio.client.put_bucket_policy(Bucket=BUCKET, Policy=policy)
    requests = []
    bucket.proxy.rule = lambda method, path: requests.append((method, path))
    try:
        assert check(project, url, env=NO_KEYS).classes == {"ant": 20, "bee": 20}
    finally:
        bucket.minio.client.delete_bucket_policy(Bucket=BUCKET)
    assert {method for method, path in requests if path.endswith(".png")} == {"GET"}


def test_detection_data_needs_no_rights_above_its_prefix(project, bucket):
    put(project, yolo("d"))
    for path in project.path.glob("d/*/*"):
        bucket.minio.write(
            f"{bucket.name}/{path.relative_to(project.path / 'd')}", path.read_bytes()
        )
    assert check(project, f"{bucket.url}/images", DETECTION).classes == {"0": 2}


def test_training_outlasts_credentials_that_fail_for_a_moment(project, bucket):
    keys = {"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}
    expiring = json.dumps(keys | {"Expiration": "SOON"})
    script = f"test -e fail || echo '{expiring}' | sed s/SOON/$(date -u -d +5sec +%FT%TZ)/"
    put(project, {"keys.sh": script, "config": "[default]\ncredential_process = sh keys.sh\n"})
    words = [f"data.train={upload_images(project, bucket)}", "data.val=null", "train.epochs=6"]
    process = project.start(
        *project.train_words("run", *words), env=NO_KEYS | {"AWS_CONFIG_FILE": "config"}
    )
    read_until(process, " 1/", "stdout")
    (project.path / "fail").touch()
    read_until(process, "no AWS credentials")
    (project.path / "fail").unlink()
    project.finish(process)


def with_profile(project, text):
    """If a setting were missed, the proxies would keep the request on loopback."""
    put(project, {"config": text})
    proxies = dict.fromkeys(["https_proxy", "http_proxy"], os.environ["AWS_ENDPOINT_URL"])
    return {"AWS_ENDPOINT_URL": "", "AWS_CONFIG_FILE": "config", "AWS_PROFILE": "lab"} | proxies


def test_a_profile_may_name_its_endpoint_in_a_section_of_services(project, bucket):
    text = "[profile lab]\nservices = own\n[services own]\ns3 =\n  endpoint_url = "
    env = with_profile(project, text + os.environ["AWS_ENDPOINT_URL"] + "\n")
    bucket.train("--stop-at-step", 1, env=env)
    assert "has that profile" in bucket.train(env=env | {"AWS_PROFILE": "labs"}, code=2).stderr


def test_a_store_may_want_the_bucket_in_the_hosts_name(project, bucket):
    hosts = set()

    def note_host(method, path, headers):
        hosts.add(headers["Host"])
        return Answer(404, "NoSuchBucket")

    bucket.proxy.store = note_host
    text = "[profile lab]\nendpoint_url = http://localhost:9\ns3 =\n  addressing_style = virtual\n"
    project.cairn("verify", bucket.url, env=with_profile(project, text), code=2)
    assert hosts == {f"{BUCKET}.localhost:9"}


def test_a_profile_with_sso_is_told_to_sign_in(project, bucket):
    text = f"[profile lab]\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}\nsso_account_id = 1\n"
    text += "sso_role_name = r\nsso_region = us-east-1\nsso_start_url = https://localhost/start\n"
    env = with_profile(project, text) | NO_KEYS | {"HOME": str(project.path)}
    assert "run `aws sso login`" in bucket.train(env=env, code=2).stderr
