apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verticalpodautoscalers.autoscaling.k8s.io
  annotations:
    # The API server demands this of every CRD in a k8s.io group.
    api-approved.kubernetes.io: https://github.com/kubernetes/kubernetes/pull/63797
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names:
    kind: VerticalPodAutoscaler
    listKind: VerticalPodAutoscalerList
    plural: verticalpodautoscalers
    singular: verticalpodautoscaler
    shortNames: [vpa]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.updatePolicy.updateMode}
        - name: CPU
          type: string
          jsonPath: .status.recommendation.containerRecommendations[0].target.cpu
        - name: Mem
          type: string
          jsonPath: .status.recommendation.containerRecommendations[0].target.memory
        - name: Provided
          type: string
          jsonPath: .status.conditions[?(@.type=='RecommendationProvided')].status
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: MinReplicas, type: integer, priority: 1, jsonPath: .spec.updatePolicy.minReplicas}
        - name: OOMSeconds
          type: integer
          priority: 1
          jsonPath: .spec.updatePolicy.evictAfterOOMSeconds
      schema:
        openAPIV3Schema:
          description: Keeps the CPU and memory requests of a workload's pods in line with their use.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which workload to size, within what bounds, and how to apply the result.
              type: object
              required: [targetRef]
              properties:
                targetRef:
                  description: The workload, in this namespace, whose pods are sized.
                  type: object
                  x-kubernetes-map-type: atomic
                  required: [kind, name]
                  properties:
                    apiVersion: {type: string, description: For example apps/v1.}
                    kind: {type: string, description: For example Deployment.}
                    name: {type: string, description: The workload's name.}
                recommenders:
                  description: At most one entry. Without one, the recommender named default is used.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, description: A recommender's --recommender-name.}
                updatePolicy:
                  description: When and how pods take on the recommendation.
                  type: object
                  properties:
                    updateMode:
                      description: >-
                        Off only recommends. Initial sizes new pods. Recreate, the default, also
                        evicts pods of the wrong size. InPlaceOrRecreate resizes running pods and
                        evicts when that fails. InPlace resizes and never evicts. Auto is a
                        deprecated name for Recreate.
                      type: string
                      enum: ["Off", Initial, Recreate, InPlaceOrRecreate, InPlace, Auto]
                    minReplicas:
                      description: >-
                        A workload with fewer live pods than this is not disrupted. Replaces the
                        updater's --min-replicas.
                      type: integer
                      format: int32
                    evictAfterOOMSeconds:
                      description: >-
                        A container that runs out of memory within this many seconds of starting
                        makes its pod due for an update.
                      type: integer
                      format: int32
                      minimum: 1
                    evictionRequirements:
                      description: Conditions that must all hold before a running pod is updated.
                      type: array
                      items:
                        type: object
                        required: [changeRequirement, resources]
                        properties:
                          changeRequirement:
                            description: The direction in which the request would have to move.
                            type: string
                            enum: [TargetHigherThanRequests, TargetLowerThanRequests]
                          resources:
                            description: cpu, memory or both. One moving that way is enough.
                            type: array
                            items: {type: string}
                startupBoost: &startupBoost
                  description: >-
                    Extra resources while a pod starts. A container policy's boost replaces the
                    one for the whole pod.
                  type: object
                  properties:
                    cpu:
                      description: The extra CPU, which is taken back in place.
                      type: object
                      required: [type]
                      x-kubernetes-validations:
                        - rule: has(self.factor) == (self.type == 'Factor')
                          message: factor is required when type is Factor and forbidden otherwise
                        - rule: has(self.quantity) == (self.type == 'Quantity')
                          message: quantity is required when type is Quantity and forbidden otherwise
                      properties:
                        type:
                          description: Whether the request is multiplied or added to.
                          type: string
                          enum: [Factor, Quantity]
                        factor:
                          description: What the CPU request is multiplied by.
                          type: integer
                          format: int32
                        quantity:
                          description: What is added to the CPU request.
                          <<: &quantity
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                        durationSeconds:
                          description: How long the boost lasts once the pod is Ready. Default 0.
                          type: integer
                          format: int32
                resourcePolicy:
                  description: Bounds and settings for the recommendation.
                  type: object
                  properties:
                    containerPolicies:
                      description: >-
                        A container follows the policy that bears its name, or else the one named
                        "*". Policies are not merged.
                      type: array
                      items:
                        type: object
                        properties:
                          containerName:
                            description: A container's name, or "*" for all the others.
                            type: string
                          mode:
                            description: Off leaves the container alone. Default Auto.
                            type: string
                            enum: [Auto, "Off"]
                          minAllowed:
                            description: The least that may be recommended, by resource.
                            type: object
                            additionalProperties: *quantity
                          maxAllowed:
                            description: The most that may be recommended, by resource.
                            type: object
                            additionalProperties: *quantity
                          controlledResources:
                            description: Which of cpu and memory are sized. Default both.
                            type: array
                            items: {type: string}
                          controlledValues:
                            description: >-
                              RequestsAndLimits, the default, keeps each limit in proportion to
                              its request. RequestsOnly leaves limits as they are.
                            type: string
                            enum: [RequestsAndLimits, RequestsOnly]
                          oomBumpUpRatio:
                            description: The factor by which an OOM kill raises the memory estimate.
                            <<: *quantity
                          oomMinBumpUp:
                            description: The least by which an OOM kill raises the memory estimate.
                            <<: *quantity
                          memoryAggregationIntervalSeconds:
                            description: The length of the window that yields one memory peak.
                            type: integer
                            format: int32
                            minimum: 1
                          memoryAggregationIntervalCount:
                            description: How many such windows of history are kept.
                            type: integer
                            format: int64
                            minimum: 1
                          startupBoost: *startupBoost
            status:
              description: What the recommender last concluded.
              type: object
              properties:
                observedGeneration:
                  description: The generation of the spec that this status answers.
                  type: integer
                  format: int64
                  minimum: 0
                recommendation:
                  description: The recommended requests.
                  type: object
                  properties:
                    containerRecommendations:
                      description: One entry for each container that is sized.
                      type: array
                      items:
                        type: object
                        required: [target]
                        properties:
                          containerName: {type: string, description: The container's name.}
                          target:
                            description: The requests that a new or updated pod gets.
                            type: object
                            additionalProperties: *quantity
                          lowerBound:
                            description: A pod that requests less is due for an update.
                            type: object
                            additionalProperties: *quantity
                          upperBound:
                            description: A pod that requests more is due for an update.
                            type: object
                            additionalProperties: *quantity
                          uncappedTarget:
                            description: The target as usage alone would set it. Never applied.
                            type: object
                            additionalProperties: *quantity
                conditions:
                  description: Whether there is a recommendation, and what stands in its way.
                  type: array
                  items:
                    type: object
                    required: [status, type]
                    properties:
                      type: {type: string, description: For example RecommendationProvided.}
                      status: {type: string, description: "True, False or Unknown."}
                      reason: {type: string, description: The cause as one word.}
                      message: {type: string, description: The cause as a sentence.}
                      lastTransitionTime:
                        description: When the status last flipped.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The generation of the spec that this condition answers.
                        type: integer
                        format: int64
                        minimum: 0
    # Declared so that this definition applies over a cluster that once stored this version.
    - name: v1beta2
      served: false
      storage: false
      deprecated: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
