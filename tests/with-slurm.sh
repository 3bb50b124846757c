#!/bin/sh
# Runs a command beside a private one-node Slurm cluster on loopback, and stops the cluster afterwards.
# It needs Debian's slurm-wlm and munge.
set -eu
PATH=$PATH:/usr/sbin
home=$(mktemp -d)
daemons=
export SLURM_CONF="$home/slurm.conf"

stop() {
    [ ! -s "$home/slurmctld.pid" ] || timeout 10 scancel --user "$(id -un)" || true
    for daemon in $daemons; do
        kill "$daemon" 2>/dev/null || true
        wait "$daemon" || true
    done
    rm -rf "$home"
}
trap stop EXIT
trap 'exit 130' INT TERM

await() {
    for _ in $(seq 300); do
        if "$@" 2>/dev/null; then return; fi
        sleep 0.1
    done
    tail "$home"/*.log >&2
    echo "The cluster did not start." >&2
    exit 1
}

is_idle() {
    [ "$(sinfo --noheader --format=%T)" = idle ]
}

chmod 755 "$home"
mkdir "$home/state" "$home/spool"
host=$(hostname -s)
port=$((20000 + $$ % 5000 * 2))
cat >"$SLURM_CONF" <<EOF
ClusterName=flowtune
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
# A requeued job waits for its old credential to expire.
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
# The same node on every machine, whatever its hardware.
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=8 RealMemory=1000
PartitionName=main Nodes=$host Default=YES State=UP
EOF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --key-file "$home/munge.key" --socket "$home/munge.socket" --pid-file "$home/munge.pid" \
    --seed-file "$home/munge.seed" >"$home/munge.log" 2>&1 &
daemons=$!
await test -S "$home/munge.socket"
slurmctld -D >"$home/slurmctld.log" 2>&1 &
daemons="$! $daemons"
slurmd -D >"$home/slurmd.log" 2>&1 &
daemons="$! $daemons"
await is_idle
"$@"
