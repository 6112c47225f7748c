apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: katalystverticalpodautoscalers.autoscaling.katalyst.kubewharf.io
spec:
  group: autoscaling.katalyst.kubewharf.io
  scope: Namespaced
  names:
    kind: KatalystVerticalPodAutoscaler
    listKind: KatalystVerticalPodAutoscalerList
    plural: katalystverticalpodautoscalers
    singular: katalystverticalpodautoscaler
    shortNames: [kvpa]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Strategy, type: string, jsonPath: .spec.updatePolicy.podUpdatingStrategy}
        - {name: CPU, type: string, jsonPath: ".status.containerResources[0].requests.target.cpu"}
        - {name: Mem, type: string, jsonPath: ".status.containerResources[0].requests.target.memory"}
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=='RecommendationApplied')].status
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Sizes a workload's pods, together or each on its own.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which workload to size, who recommends, and how to apply the result.
              type: object
              required: [targetRef]
              properties:
                targetRef:
                  description: >-
                    The workload, in this namespace. Its pods are changed only if it has the
                    annotation vpa.katalyst.kubewharf.io/enable: "true".
                  type: object
                  required: [kind, name]
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                updatePolicy:
                  type: object
                  properties:
                    podUpdatingStrategy:
                      description: >-
                        Recreate evicts, Inplace resizes, and BestEffortInplace evicts where a
                        resize fails.
                      type: string
                      default: "Off"
                      enum: ["Off", Recreate, Inplace, BestEffortInplace]
                    podMatchingStrategy:
                      description: All pods, those older than this object, or those newer.
                      type: string
                      default: All
                      enum:
                        - All
                        - ForHistoricalPod
                        - ForFreshPod
                        - PodMatchingStrategyForHistoricalPod
                        - PodMatchingStrategyForFreshPod
                    podApplyStrategy:
                      description: >-
                        Group changes no running pod unless all can take their new size. Pod
                        changes only pods that have a recommendation of their own.
                      type: string
                      default: Group
                      enum: [Group, Pod]
                resourcePolicy:
                  type: object
                  properties:
                    algorithmPolicy:
                      type: object
                      properties:
                        recommender:
                          description: >-
                            Empty, default, classic, adaptive and AvgLoadToCpuRequest are built
                            in. Any other name is left to an outside recommender.
                          type: string
                        granularity:
                          description: Pod gives each pod its own history and size.
                          type: string
                          default: Default
                          enum: [Default, Pod]
                        extensions:
                          description: The recommender's settings.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                    containerPolicies:
                      type: array
                      items:
                        type: object
                        required: [containerName]
                        properties:
                          containerName:
                            description: A container, or * for those without a policy.
                            type: string
                          minAllowed:
                            description: The least that is applied.
                            <<: &amounts
                              type: object
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                                anyOf: [{type: integer}, {type: string}]
                                pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                          maxAllowed:
                            description: The most that is applied.
                            <<: *amounts
                          controlledResources:
                            description: cpu, memory or both.
                            type: array
                            default: [cpu]
                            items: {type: string}
                          controlledValues:
                            type: string
                            default: RequestsAndLimits
                            enum: [RequestsAndLimits, RequestsOnly, LimitsOnly]
                          resourceResizePolicy:
                            description: None, or Restart to restart the container at a resize.
                            type: string
                            default: None
            status:
              type: object
              properties:
                containerResources:
                  description: The sizes for pods that have none of their own.
                  <<: &containers
                    type: array
                    items:
                      type: object
                      properties:
                        containerName: {type: string}
                        requests: &side
                          type: object
                          properties:
                            current: {description: What pods have now., <<: *amounts}
                            target: {description: The recommendation within the policy., <<: *amounts}
                            uncappedTarget: {description: The recommendation as given., <<: *amounts}
                            lowerBound: {description: The policy's minAllowed., <<: *amounts}
                            upperBound: {description: The policy's maxAllowed., <<: *amounts}
                        limits: *side
                podResources:
                  description: The sizes of single pods.
                  type: array
                  items:
                    type: object
                    properties:
                      podName: {type: string}
                      containerRecommendations: *containers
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
    # Declared so that this definition applies over a cluster that once stored this version.
    - name: v1alpha2
      served: false
      storage: false
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
