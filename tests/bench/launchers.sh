#!/bin/bash
# Ranks find each other from each launcher's environment, and name one that is missing or dies.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"
require_tools jq

quick=("$weft" bench -p alltoall -e 8 -n 10 --json)

# together FUNCTION RANK...: calls it with each rank at once. Sets $statuses.
together() {
  local rank pid pids=()
  truncate -s 0 "$out" "$err"
  for rank in "${@:2}"; do
    "$1" "$rank" >>"$out" 2>>"$err" &
    pids+=($!)
  done
  statuses=
  for pid in "${pids[@]}"; do
    if wait "$pid"; then statuses+=0; else statuses+=$?; fi
  done
  echo "+ $*: $statuses"
}

three_ranks_meet() {
  together "$1" 2 1 0
  [[ $statuses == 000 ]] || fail "a rank failed"
  json_has '.hosts | length == 3'
}

torchrun() { as_rank "$1" 3 "${quick[@]}" "${extra[@]}"; }
srun() {
  SLURM_PROCID=$1 SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID=$job SLURM_STEP_ID=0 \
    SLURM_STEP_NODELIST='127.0.[0,2].[1-2],127.0.3.1' timeout 120 "${quick[@]}"
}
# torchrun under srun: Slurm's one task on the node has started all three ranks.
nested() { SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 torchrun "$1"; }

# The line protocol of MPICH's launcher, with rank 0's host already in its store.
pmi_server() {
  local line
  while read -r line; do
    case $line in
      cmd=get_my_kvsname) echo 'cmd=my_kvsname kvsname=kvs_1' ;;
      'cmd=get kvsname=kvs_1 key='*) echo 'cmd=get_result rc=0 msg=success value=127.0.0.1' ;;
      *) echo 'cmd=result rc=0' ;;
    esac
  done
}
pmi() {
  declare -f pmi_server >"$scratch/pmi$1"
  PMI_RANK=$1 PMI_SIZE=3 PMI_JOBID=$job timeout 120 python3 -c '
import os, socket, subprocess, sys
ours, theirs = socket.socketpair()
subprocess.Popen(["bash", "-c", f"source {sys.argv[1]}; pmi_server"], stdin=ours, stdout=ours)
theirs.set_inheritable(True)
os.execve(sys.argv[2], sys.argv[2:], dict(os.environ, PMI_FD=str(theirs.fileno())))
' "$scratch/pmi$1" "${quick[@]}"
}

extra=() signal=
for launcher in torchrun srun nested pmi; do three_ranks_meet $launcher; done

# A batch script has Slurm's variables, but nothing has launched ranks.
SLURM_PROCID=0 SLURM_NTASKS=16 exits 0 "${quick[@]}"
json_has '.hosts | length == 2'

WORLD_SIZE=2 RANK=two exits 1 "${quick[@]}"
complains 'RANK is "two"'
WORLD_SIZE=2 RANK=2 exits 1 "${quick[@]}"
complains 'RANK is 2, which is not below WORLD_SIZE'
WORLD_SIZE=2 RANK=1 MASTER_ADDR='' exits 1 "${quick[@]}"
complains 'give its host with --rendezvous'

extra=(--timeout 2)
together torchrun 0 2
[[ $statuses == 11 ]] || fail "a rank did not fail"
complains 'rank 1 of 3 did not join within 2 s'
extra=(--timeout 0.2)
together torchrun 1
complains 'rank 0 did not answer at 127.0.0.1 port [0-9]+ within 0.2 s'

unlike() { as_rank "$1" 2 "${quick[@]}" --comms $(($1 + 1)); }
together unlike 1 0
[[ $statuses == 11 ]] || fail "a rank did not fail"
complains 'has other --comms or --threads'

# Rank 2 has no part in a stream, so only its own connection can tell what became of it.
lose_rank_2() {
  local long=("$weft" bench -p stream -e 8 --seconds 60 --timeout 4)
  if (($1 != 2)); then
    as_rank "$1" 3 "${long[@]}"
    return
  fi
  # shellcheck disable=SC2016
  as_rank 2 3 bash -c 'echo $$ >"$0"; exec "$@"' "$scratch/pid" "${long[@]}" &
  eventually 60 grep -q '^# stream' "$out"
  kill "-$signal" "$(<"$scratch/pid")"
  eventually 60 grep -q 'rank 2' "$err"
  [[ $signal == KILL ]] || kill -KILL "$(<"$scratch/pid")"
}
signal=KILL together lose_rank_2 0 1 2
[[ $statuses == 110 ]] || fail "the survivors did not fail"
complains 'rank 2 .* has died'
signal=STOP together lose_rank_2 0 1 2
complains 'rank 2 .* has not answered for 4 s'

# Progress shows on a terminal, and nowhere else.
exits 0 python3 -c 'import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)' "${quick[@]}" </dev/null
prints 'alltoall, 8 B: 0%'
exits 0 "${quick[@]}"
[[ ! -s $err ]] || fail "something was printed on standard error"
