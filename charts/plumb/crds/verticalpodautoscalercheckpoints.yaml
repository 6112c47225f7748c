apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verticalpodautoscalercheckpoints.autoscaling.k8s.io
  annotations:
    # The API server demands this of every CRD in a k8s.io group.
    api-approved.kubernetes.io: https://github.com/kubernetes/kubernetes/pull/63797
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names:
    kind: VerticalPodAutoscalerCheckpoint
    listKind: VerticalPodAutoscalerCheckpointList
    plural: verticalpodautoscalercheckpoints
    singular: verticalpodautoscalercheckpoint
    shortNames: [vpacheckpoint]
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: One container's usage history, saved so that it outlives the recommender.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Whose history this is.
              type: object
              properties:
                vpaObjectName: {type: string, description: The autoscaler's name.}
                containerName: {type: string, description: The container's name.}
            status:
              description: The history.
              type: object
              properties:
                version: {type: string, description: The format of this status; v3.}
                lastUpdateTime:
                  description: When this was saved.
                  <<: &time {type: string, format: date-time, nullable: true}
                firstSampleStart:
                  description: The time of the oldest CPU sample.
                  <<: *time
                lastSampleStart:
                  description: The time of the newest CPU sample.
                  <<: *time
                totalSamplesCount: {type: integer, description: How many CPU samples were taken.}
                cpuHistogram:
                  description: CPU samples, weighted towards recent ones.
                  type: object
                  properties: &histogram
                    referenceTimestamp:
                      description: The time at which a sample has its nominal weight.
                      <<: *time
                    totalWeight: {type: number, description: The true sum of all weights.}
                    bucketWeights:
                      description: Weight by bucket index, scaled so that the heaviest is 10000.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                memoryHistogram:
                  description: Memory peaks, weighted towards recent ones.
                  type: object
                  properties: *histogram
    # Declared so that this definition applies over a cluster that once stored this version.
    - name: v1beta2
      served: false
      storage: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
