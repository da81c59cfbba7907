#!/bin/bash
# Usage, as root: isolated.sh COMMAND...
# Runs container tools in private namespaces, where the host's cgroups and sysctls are read-only and its
# sockets under /run are out of sight. Whatever the command leaves running dies with it.
set -euo pipefail
[ $$ = 1 ] || exec unshare -mpfui --kill-child --mount-proc "$0" "$@"
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
for point in /sys/fs/cgroup /sys/fs/cgroup/*; do
    ! mountpoint -q "$point" || mount -o remount,bind,ro "$point"
done
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
"$@"
