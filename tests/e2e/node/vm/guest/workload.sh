# The program of every test container. It uses what the file $1 asks for, in bytes, and reads that
# file again for each line that comes through its pipe.
trap 'exit 0' TERM
[ -p "$1.$HOSTNAME" ] || mkfifo "$1.$HOSTNAME"
exec 3<>"$1.$HOSTNAME"
while :; do
  memory=0 cache=0 busy=0
  [ -f "$1" ] && . "$1"
  # Reading the holes of a sparse file fills the page cache without touching the disk.
  : >/cache
  [ "$cache" -gt 0 ] && truncate -s "$cache" /cache && dd if=/cache of=/dev/null bs=1M
  # dd keeps its buffer for as long as nobody reads the pipe.
  [ "$memory" -gt 0 ] && { dd if=/dev/zero bs="$memory" count=1 | sleep inf & }
  [ "$busy" -gt 0 ] && { while :; do :; done & }
  read -r _ <&3
  kill -KILL -1
done
