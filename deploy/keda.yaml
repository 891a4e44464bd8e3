# Scales the Deployment of kubernetes.yaml on the messages that are truly unfinished. KEDA's own Kafka
# scaler counts from the committed offset, so one stuck key would have it add members for work that is done.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef: {name: billing}
  # The members report the backlog, so one must stay. More than there are partitions or shards would stand by.
  minReplicaCount: 1
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 300}
  triggers:
    # One member for each 5,000 messages. Parked keys that wait are left out, since more members could do nothing for them.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(max by (topic) (weir_group_runnable_messages{group="billing"}))
        threshold: "5000"
        ignoreNullValues: "false"
    # A group that keeps up has no backlog, and still needs its members. KEDA takes the higher of the two.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(weir_group_members_wanted{group="billing"})
        threshold: "1"
        ignoreNullValues: "false"
