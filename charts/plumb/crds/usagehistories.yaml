apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagehistories.plumb.autoscaling
spec:
  group: plumb.autoscaling
  scope: Namespaced
  names:
    kind: UsageHistory
    listKind: UsageHistoryList
    plural: usagehistories
    singular: usagehistory
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .spec.autoscalerKind}
        - {name: Autoscaler, type: string, jsonPath: .spec.vpaObjectName}
        - {name: Container, type: string, jsonPath: .spec.containerName}
        - {name: Part, type: string, jsonPath: .spec.part}
        - {name: Samples, type: integer, jsonPath: .status.totalSamplesCount}
      schema:
        openAPIV3Schema:
          description: >-
            One container's usage history in one pod, on one node or under a Katalyst VPA, none of
            which a VerticalPodAutoscalerCheckpoint can stand for.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Whose history this is.
              type: object
              required: [autoscalerKind, vpaObjectName, containerName]
              properties:
                autoscalerKind: {type: string, description: The autoscaler's kind.}
                vpaObjectName: {type: string, description: The autoscaler's name.}
                containerName: {type: string, description: The container's name.}
                part: {type: string, description: "A pod's name, node/NAME, or empty for all pods."}
            status:
              description: The history, as in a VerticalPodAutoscalerCheckpoint.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                version: {type: string, description: The format of this status; v3.}
