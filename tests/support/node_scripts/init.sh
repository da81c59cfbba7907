#!/bin/bash
# Process 1 of the emulated node. /mnt is the disk that tests/support/node.py filled.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /etc/cni/net.d
mount -t devpts pts /dev/pts
mount --make-rshared /
ln -s busybox /usr/local/bin/modprobe
echo /usr/local/bin/modprobe >/proc/sys/kernel/modprobe
for module in virtio_pci virtio_net overlay veth nf_conntrack; do modprobe $module; done

# The API server reaches a kubelet by its node's name, and this one's port is forwarded from localhost.
hostname localhost
busybox ip link set lo up
busybox ip link set eth0 up
busybox ip addr add 10.0.2.15/24 dev eth0
busybox ip route add default via 10.0.2.2
echo 1 >/proc/sys/net/ipv4/ip_forward
: >/etc/resolv.conf
echo 0123456789abcdef0123456789abcdef >/etc/machine-id

cat >/etc/cni/net.d/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
cat >/etc/containerd.toml <<TOML
version = 2
root = "/mnt/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
disable_apparmor = true
cni.bin_dir = "/opt/cni/bin"
TOML

containerd --config /etc/containerd.toml --log-level warn &
kube-proxy --kubeconfig /mnt/kubeconfig --proxy-mode nftables --masquerade-all --conntrack-max-per-core 0 &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
kubelet --config /mnt/kubelet.yaml --kubeconfig /mnt/kubeconfig --node-ip 10.0.2.15 --housekeeping-interval 5m
