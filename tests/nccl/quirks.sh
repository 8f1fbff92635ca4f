# shellcheck shell=bash
# shellcheck disable=SC2154  # run, harness.sh and groups.sh set them
# What particular releases of NCCL do to a plugin, and ranks that disagree.

# 2.27 follows a null pointer when a plugin starts an event that the profiler did not ask for.
quiet_profiler() {
  g++ -shared -fPIC -o "$folder/profiler.so" "$here/quiet_profiler.cc"
  NCCL_PROFILER_PLUGIN=$folder/profiler.so gpudirect 2.27.5 p5 sendrecv
  expect_log 'PROFILER/Plugin: loaded'
}

# 2.28 forgets NCCL_NET_PLUGIN with its last communicator, and then asks for libnccl-net.so. Here
# no such file exists, and the scenario fails if a later communicator runs on sockets.
named_by_path() {
  cp "$plugin" "$folder"
  plugin=$folder/${plugin##*/}
  nccl 2.28.9 tcp --name "$plugin" reinit
}

# NCCL does not compare its ranks' buffer and chunk sizes, whose defaults go by instance type.
mixed_instances() {
  nccl_or_error 'BUFFSIZE|CHUNKSIZE' "$usual" p5 "${p5_gpu[@]}" \
    --rank-env 1:OFI_NCCL_FORCE_PRODUCT_NAME=g7e.48xlarge sendrecv
}

# From 2.28.7 a rank whose first communicator is on sockets keeps NCCL's own buffer size.
socket_first() { nccl_or_error BUFFSIZE 2.28.9 p5 "${p5_gpu[@]}" socket-first; }

# one_end_registers SCENARIO: from 2.24 one end then moves whole what the other moves in chunks.
one_end_registers() {
  gpudirect "$usual" p5 "$1"
  expect_warning regist
}

group_quirks() {
  local p5_gpu=(--gdr --gpus "${gpus[p5]%,*}")
  check late-child nccl 2.28.3 tcp late-child
  check named-by-path named_by_path
  check abort-setup nccl "$usual" tcp abort-setup
  has_simulator || return 0
  check quiet-profiler quiet_profiler
  check mixed-instances mixed_instances
  check socket-first socket_first
  check sender-registers one_end_registers sender-registers
  check receiver-registers one_end_registers receiver-registers
}
