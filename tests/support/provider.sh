# shellcheck shell=bash
# For tests that cut a connection in mid-write. They run in the build folder.

# In libfabric 1.17, "tcp" means rxm, which crashes on a write with CQ data that has only partly
# arrived. The provider that later releases call tcp is there under the name "net".
avoid_rxm() {
  grep -qs '^FABRIC_VERSION = 1.17$' Makefile || return 0
  echo "using the net provider, since libfabric 1.17's rxm crashes on a half-received write"
  export FI_PROVIDER=net
  [[ ! ${FI_TCP_IFACE:-} ]] || export FI_NET_IFACE=$FI_TCP_IFACE
}
