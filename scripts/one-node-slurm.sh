#!/usr/bin/env bash
# Starts a Slurm of one node, for trying `s3t study --slurm`. All of its files are in one folder.
#
#   sudo apt-get install slurm-wlm munge
#   eval "$(scripts/one-node-slurm.sh start /tmp/slurm)"    # sets SLURM_CONF
#   scripts/one-node-slurm.sh stop /tmp/slurm
#
# Jobs in the partition `urgent` pre-empt those in `main`.
set -euo pipefail
action=${1:?start or stop} folder=$(realpath -m "${2:?a folder}")
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

if [ "$action" = stop ]; then
    scancel --me
    for daemon in slurmd slurmctld munged; do kill "$(cat "$folder/$daemon.pid")"; done
    exit
fi

mkdir -p "$folder"/{state,spool}
node=$(hostname -s)
cat > "$SLURM_CONF" <<END
ClusterName=s3t
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=60
ReturnToService=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=$(nproc --all) RealMemory=$(awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo)
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=30
PartitionName=urgent Nodes=ALL PriorityTier=2
END

[ -e "$folder/munge.key" ] || mungekey --create --keyfile "$folder/munge.key"
munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" --pid-file "$folder/munged.pid" \
    --log-file "$folder/munged.log" --seed-file "$folder/munged.seed" >&2
slurmctld >&2
slurmd >&2
for _ in $(seq 30); do
    if sinfo --noheader --format=%T 2> /dev/null | grep -qE '^(idle|mixed|allocated|completing)$'; then
        printf 'export SLURM_CONF=%q\n' "$SLURM_CONF"
        exit
    fi
    sleep 1
done
echo "Slurm did not come up. Its logs are in $folder." >&2
exit 1
