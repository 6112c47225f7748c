# The guest's process 1. /mnt is the disk that was made for this run.
set -ex
export PATH=/usr/sbin:/usr/bin
. /mnt/settings
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm /run/usage /etc/cni/net.d
mount -t devpts devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount --make-rshared /
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
busybox hostname "$NODE"
modprobe -a overlay veth

ip link set lo up
ip address add "$GUEST/24" dev eth0
ip link set eth0 up
ip route add default via "$HOST"
echo 1 >/proc/sys/net/ipv4/ip_forward
# All that pods need of kube-proxy: the `kubernetes` Service.
iptables -t nat -A PREROUTING -d "$API_SERVICE" -p tcp -j DNAT --to "$HOST:$API_PORT"
cp /mnt/pods.conflist /etc/cni/net.d

# The tests' way in. Only the namespace that holds the other end of eth0 can reach it.
busybox nc -ll -p "$SHELL_PORT" -e /bin/sh &
containerd --config /mnt/containerd.toml >/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
ctr -n k8s.io images import /mnt/workload.tar
# Without the TTL, a restart that is slow enough loses the container's last state to collection.
/mnt/kubelet --minimum-container-ttl-duration 1h \
  --config /mnt/kubelet.yaml --kubeconfig /mnt/kubeconfig --node-ip "$GUEST" --v 2 \
  >/var/log/kubelet.log 2>&1 || tail -n 20 /var/log/kubelet.log
