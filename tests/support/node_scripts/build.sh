#!/bin/bash
# Usage, under isolated.sh: build.sh NODE_TOOLS CONTEXT DISK_FOLDER
# Builds deploy/Dockerfile and unpacks it into DISK_FOLDER/containerd, since the emulated node would take
# minutes to do that itself. This containerd only stores images: it has no runtime and no network.
set -euo pipefail
node=$1 context=$2 disk=$3
buildah() { command buildah --root "$node/storage" "$@"; }
certificates=/etc/ssl/certs
buildah build --layers --pull-never --isolation chroot --file "$context/deploy/Dockerfile" \
    --volume $certificates:$certificates:ro --build-arg PIP_CERT=$certificates/ca-certificates.crt \
    --build-arg BASE=localhost/base --tag localhost/tracetap:test "$context"
buildah rmi --prune >/dev/null

cat >/run/containerd.toml <<CONFIG
version = 2
root = "$disk/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = "/run/images.sock"
CONFIG
unshare --net "$node/bin/containerd" --config /run/containerd.toml 2>/run/containerd.log &
for image in localhost/pause:latest localhost/tracetap:test; do
    rm -f "$disk/image.tar"
    buildah push --quiet --disable-compression $image "docker-archive:$disk/image.tar:$image"
    "$node/bin/ctr" --address /run/images.sock --connect-timeout 120s --namespace k8s.io images import "$disk/image.tar"
done
rm "$disk/image.tar"
kill $! && wait
