apiVersion: v2
name: tracetap
description: The flight recorder for LLM serving, as a gateway or as a sidecar
version: 0.1.0
appVersion: "0.1.0"
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
