apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verticalpodautoscalerrecommendations.autoscaling.katalyst.kubewharf.io
spec:
  group: autoscaling.katalyst.kubewharf.io
  scope: Namespaced
  names:
    kind: VerticalPodAutoscalerRecommendation
    listKind: VerticalPodAutoscalerRecommendationList
    plural: verticalpodautoscalerrecommendations
    singular: verticalpodautoscalerrecommendation
    shortNames: [vparec]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Owner, type: string, jsonPath: ".metadata.ownerReferences[0].name"}
        - name: Relayed
          type: string
          jsonPath: .status.conditions[?(@.type=='RecommendationUpdatedToVPA')].status
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A recommendation for the KatalystVerticalPodAutoscaler that is its one owner.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the recommender asks for.
              type: object
              properties:
                containerRecommendations: &containers
                  description: Sizes by container.
                  type: array
                  items:
                    type: object
                    required: [containerName]
                    properties:
                      containerName: {type: string}
                      requests: &side
                        type: object
                        properties:
                          resources:
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              anyOf: [{type: integer}, {type: string}]
                              pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                      limits: *side
                podRecommendations: &pods
                  description: Sizes of single pods. Each replaces that container's default whole.
                  type: array
                  items:
                    type: object
                    required: [podName]
                    properties:
                      podName: {type: string}
                      containerRecommendations: *containers
            status:
              description: What is left of it within the autoscaler's policy.
              type: object
              properties:
                containerRecommendations: *containers
                podRecommendations: *pods
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      lastTransitionTime: {type: string, format: date-time, nullable: true}
                      reason: {type: string}
                      message: {type: string}
