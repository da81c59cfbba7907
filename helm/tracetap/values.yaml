# Give `image.repository`, and exactly one of these. ci/ has an example of each.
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
  # With its tag. It must hold bash, grep and sleep, for the pre-stop hook.
  image: ""
  # A model's name on Hugging Face, or a path in the container.
  model: ""
  # Replaces the kind's command. A custom engine without one runs its image's entry point.
  command: []
  # Added after the chart's own flags.
  args: []
  env: []
  # GPUs for each pod, and the tensor-parallel size. Unset means 1 for vllm and sglang, else 0.
  gpus: null
  gpuResource: nvidia.com/gpu
  resources: {}
  # Where the engine listens. A custom engine must be told so in `args`, on every interface.
  port: 8000
  healthPath: /health
  # How long downloading and loading the model may take.
  startupSeconds: 1800
  # A claim for the engine's home folder, where models are cached. Without one, each pod downloads its own.
  cacheClaim: ""
  # Mounts of entries in `volumes`.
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
  # Added to the container. One of the two must move the engine to `enginePort`.
  args: []
  env: []
  # The engine's HTTP probes pass through the sidecar. A TCP probe would pass while the model loads,
  # so give an InferenceService, which has one by default, a path to probe instead.
  readinessPath: ""

# The sidecar's settings, as in docs/settings.md, such as `content: none`. Those listed in
# files/reloadable.yaml reach running pods through the ConfigMap. A change to any other replaces the pods.
config: {}

# Unset means 2 for a gateway and 1 for an engine. One replica with a volume refuses requests while it is replaced.
replicas: null
# With a volume per replica: only replicas numbered this or higher take a new pod template.
partition: 0

shutdown:
  # How long a stopping pod still takes new connections, while Services and routers forget it.
  delaySeconds: 10
  # How long the requests in flight may then take. Set it above your longest generation.
  drainSeconds: 300
  # What is left for the engine to exit and for the sidecar to seal and upload its segments.
  flushSeconds: 60

persistence:
  # True gives a StatefulSet with a volume per replica, which uninstalling keeps.
  # False gives a Deployment whose captures vanish with each pod, unless they have reached S3.
  enabled: true
  # Of each volume. Without volumes, the most that captures may take on the node.
  size: 20Gi
  # Empty means the cluster's default class.
  storageClass: ""
  # One claim for all replicas instead, so ReadWriteMany. It is the only kind of volume that a patch can use.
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

# A Secret with the keys `secret` (keys every hash) and `tail-token`. Without one the chart makes it once and
# keeps it. Set it with `helm template` or Argo CD, which cannot see the old one and would make a new one each time.
existingSecret: ""

service:
  type: ClusterIP
  port: 8800
  annotations: {}

# The sidecar's. docs/runbook.md, "Sizing", says where these come from. A CPU limit would stall token streams.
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
# The rest of this block passes to the pod unchanged. A patch leaves these to the pod's owner.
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

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}

# Closes every port but the traffic port and the admin port, so that no client gets around the sidecar.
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
