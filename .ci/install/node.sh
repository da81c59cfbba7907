#!/bin/bash
# An emulated Kubernetes node and the means to build images for it, without a registry. Needs root.
# Leaves in $TOOLS/node: the node's kernel and root disk, and buildah's storage with two images.
"$(dirname "$0")/k8s.sh"
. "$(dirname "$0")/common.sh"
apt_install buildah debootstrap e2fsprogs qemu-system-x86
node=$TOOLS/node
stamp=$(cat .ci/install/node.sh "$TOOLS/k8s/.installed" | sha256sum)
[ "$(cat "$node/.installed" 2>/dev/null)" != "$stamp" ] || exit 0
isolated=$PWD/tests/support/node_scripts/isolated.sh
mkdir -p "$node" && cd "$node"

# Debian 13 with its Python 3.13 stands in for python:3.13-slim, and is the node's system too.
if [ ! -d debian ]; then
    rm -rf debian.part
    "$isolated" debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates,nftables \
        trixie debian.part >debootstrap.log
    rm -rf debian.part/var/{cache/apt,lib/apt/lists} debian.part/usr/share/{doc,locale,man}
    mv debian.part debian
fi

# Unpacked, not installed: these are for the node, and must not start on this machine.
rm -rf debs guest storage bin && mkdir debs bin
apt-get update -qq
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2; exit}')
(cd debs && apt-get download -qq -o APT::Sandbox::User=root "$kernel" busybox-static containerd runc containernetworking-plugins)
for deb in debs/*.deb; do dpkg -x "$deb" debs; done
cp debs/boot/vmlinuz-* vmlinuz
cp debs/usr/bin/{containerd,ctr} bin/

cp -al debian guest
cp -a debs/lib/modules guest/usr/lib/
cp debs/{bin/busybox,usr/sbin/runc,usr/bin/{containerd,containerd-shim-runc-v2}} \
    "$TOOLS"/k8s/bin/{kubelet,kube-proxy} guest/usr/local/bin/
mkdir -p guest/opt/cni/bin && cp debs/usr/lib/cni/{ptp,host-local,loopback} guest/opt/cni/bin/
debs/bin/busybox depmod -b guest "$(ls guest/usr/lib/modules)"
rm -f root.img && mke2fs -q -t ext4 -d guest root.img 6G

"$isolated" bash -euc '
    buildah() { command buildah --root "$PWD/storage" "$@"; }
    base=$(buildah from scratch) && buildah add -q "$base" debian /
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
    buildah commit -q --rm "$base" localhost/base
    pause=$(buildah from scratch) && buildah add -q "$pause" debs/bin/busybox /busybox
    buildah config --entrypoint "[\"/busybox\", \"sleep\", \"inf\"]" "$pause"
    buildah commit -q --rm "$pause" localhost/pause' >/dev/null
rm -rf debs guest
echo "$stamp" >.installed
