#!/usr/bin/env bash
# Exits with 0 as soon as the cloud announces that this machine will be taken away.
#
# usage: await-notice.sh aws|azure|google URL
#
# URL is the address of the cloud's metadata service, without a path. Its documentation has it.
set -uo pipefail

if (($# != 2)) || [[ $1 != @(aws|azure|google) || $2 != http://?* ]]; then
  echo "usage: await-notice.sh aws|azure|google http://METADATA-SERVICE" >&2
  exit 2
fi
cloud=$1 service=${2%/}

ask() {
  local path=$1
  shift
  curl --silent --fail --noproxy '*' --max-time 2 "$@" "$service/$path"
}

aws_has_notice() {
  local token
  token=$(ask latest/api/token -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60') &&
    ask latest/meta-data/spot/instance-action -H "X-aws-ec2-metadata-token: $token" >/dev/null
}

# The first request turns the service on, which can take two minutes. Its events cover a whole group
# of machines.
azure_has_notice() {
  local name
  name=$(ask 'metadata/instance/compute/name?api-version=2021-02-01&format=text' -H Metadata:true) &&
    ask 'metadata/scheduledevents?api-version=2020-07-01' -H Metadata:true --max-time 130 |
    python3 -c 'import json, sys
events = json.load(sys.stdin)["Events"]
sys.exit(not any(e["EventType"] == "Preempt" and sys.argv[1] in e["Resources"] for e in events))' \
      "$name" 2>/dev/null
}

google_has_notice() {
  [[ $(ask computeMetadata/v1/instance/preempted -H 'Metadata-Flavor: Google') == TRUE ]]
}

until "${cloud}_has_notice"; do sleep 1; done
