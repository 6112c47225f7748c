apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs  # The guest has no systemd.
resolvConf: ""
makeIPTablesUtilChains: false
# For the metrics relay, Prometheus and `kubectl logs`, all inside the tests' network namespace.
readOnlyPort: 10255
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# No registry could bring an image back.
imageMinimumGCAge: 24h
