#!/bin/bash
# Helm and a Kubernetes control plane, for the chart's tests.
. "$(dirname "$0")/common.sh"
conda_install k8s kubernetes-helm=4 kubernetes-server=1.34 kubernetes-client=1.34 etcd
