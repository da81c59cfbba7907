# Set `image.repository`, and exactly one of these three modes. ci/ has an example of each.
#   upstream      a gateway in front of an existing Service
#   engine.kind   an engine and the sidecar in one pod
#   patch.target  a patch that adds the sidecar to pods that something else owns

image:
  # Where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The inference server that the gateway forwards to, such as http://vllm:8000.
# If it has only one replica, also set `config.scrape: true` to record the engine's load.
upstream: ""

engine:
  # vllm, sglang, llamacpp or custom. The first three get the flags that make them report per-request figures.
  kind: ""
  # The engine's image with its tag. It must contain bash, grep and sleep, which the pre-stop hook uses.
  image: ""
  # A model's name on Hugging Face, or a path in the container.
  model: ""
  # Replaces the command that the chart uses for this kind. A custom engine defaults to its image's entry point.
  command: []
  # Added after the chart's own flags.
  args: []
  env: []
  # GPUs for each pod, and the tensor-parallel size. Unset means 1 for vllm and sglang, else 0.
  gpus: null
  gpuResource: nvidia.com/gpu
  resources: {}
  # Where the engine listens. Give a custom engine this port in `args`, and have it listen on 0.0.0.0.
  port: 8000
  healthPath: /health
  # How long downloading and loading the model may take.
  startupSeconds: 1800
  # A claim for the engine's home folder, where models are cached. Without one, each pod downloads its own.
  cacheClaim: ""
  # Where to mount entries of `volumes` in the engine's container.
  volumeMounts: []
  # 2000:0 is the user that vLLM's image provides.
  securityContext:
    runAsNonRoot: true
    runAsUser: 2000
    runAsGroup: 0
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities:
      drop: [ALL]

patch:
  # What you will patch, as KIND/NAME. KIND is deployment, statefulset or inferenceservice (KServe).
  target: ""
  # The engine's container in that pod. An InferenceService needs none.
  container: ""
  # The port that routers call. The sidecar takes it over.
  port: 8000
  # The port that the engine moves to.
  enginePort: 8001
  # The container's own `args`, if it has any. A patch cannot append to that list, only replace it.
  existingArgs: []
  # Flags and variables to add to the container. One of them must move the engine to `enginePort`.
  args: []
  env: []
  # The engine's HTTP probes pass through the sidecar. A TCP probe would pass while the model loads,
  # so give an InferenceService, which has one by default, a path to probe instead.
  readinessPath: ""

# The sidecar's settings, as in docs/settings.md, such as `content: none` or `retention_days: 30d`.
# Running pods reload them, and also the `s3` and `otlp` addresses. files/reloadable.yaml lists what reloads.
config: {}

# Unset means 2 for a gateway and 1 for an engine. One replica with a volume refuses requests while it is replaced.
replicas: null
# For a staged upgrade: only replicas with this number or higher are updated. Needs a volume per replica.
partition: 0

shutdown:
  # How long a stopping pod still accepts connections, while Services and routers remove it.
  delaySeconds: 10
  # How long the requests in flight may then take. Set it above your longest generation.
  drainSeconds: 300
  # Further time for the engine to exit and for the sidecar to seal and upload its segments. Keep it at 40 or more.
  flushSeconds: 60

persistence:
  # True gives a StatefulSet with a volume per replica, which uninstalling keeps.
  # False gives a Deployment whose captures vanish with each pod, unless they have reached S3.
  enabled: true
  # The size of each volume. Without volumes, the most disk space that captures may use on the node.
  size: 20Gi
  # Empty means the cluster's default class.
  storageClass: ""
  # A ReadWriteMany claim that all replicas share instead. It is the only kind of volume that a patch can use.
  existingClaim: ""

s3:
  # Upload sealed segments to s3://BUCKET/PREFIX.
  url: ""
  # For stores other than AWS, such as http://minio:9000.
  endpoint: ""
  region: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. With workload identity, set `serviceAccountName`.
  existingSecret: ""

otlp:
  # Send a span per request to this collector, over HTTP, such as http://collector:4318.
  endpoint: ""

# A Secret with the keys `secret` (the key for all hashes), `tail-token` and, for the web app, `ui-token`.
# By default the chart creates one and keeps it. Set this if you use `helm template` or Argo CD, which cannot
# see the existing Secret and would create a new one each time.
existingSecret: ""

# The web app, in a pod of its own behind the Service RELEASE-tracetap-ui, port 8803. It asks for `ui-token`.
# It reads the bucket in `s3.url`, the volume in `persistence.existingClaim`, or both.
ui:
  enabled: false
  # An image with the extra `ui`, with its tag. Empty means the sidecar's image, which must then have that extra.
  image: ""
  # Host names that browsers use, such as an Ingress's. The Service's own names and IP addresses always work.
  allowHosts: []
  # For workload identity with read access to the bucket. Empty means the top-level `serviceAccountName`.
  serviceAccountName: ""
  nodeSelector: {}
  tolerations: []
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
    limits:
      memory: 2Gi

service:
  type: ClusterIP
  port: 8800
  annotations: {}

# The sidecar's resources, explained under "Sizing" in docs/runbook.md. A CPU limit would stall token streams.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 2Gi
# How long the sidecar may take to start, a tokenizer's download included.
startupSeconds: 300
# More variables for the sidecar. They may refer to $(POD_NAME), $(POD_NAMESPACE) and $(NODE_IP).
env: []
# More volumes for the pod, and their mounts in the sidecar.
volumes: []
volumeMounts: []
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
podLabels: {}
# The rest of this block is passed to the pod unchanged. With a patch, set these where the pods are defined.
podSecurityContext:
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
serviceAccountName: ""
priorityClassName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

# These two need the Prometheus Operator. Set `labels` to the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}

# Closes every port but the traffic port and the admin port, so that no client bypasses the sidecar.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may send traffic. Empty means anyone.
  clients: []
  # Peers that may reach /metrics and /tail. Empty means the pods of this namespace.
  monitors: []

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# Replaces the name of every resource, which is otherwise RELEASE-tracetap.
fullnameOverride: ""
