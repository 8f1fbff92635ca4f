# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets $root
# The releases of libfabric that CI tests beside the system's. Source it after common.sh.

libfabric_releases=(1.22.0 2.1 2.3.1 2.4 2.6)

# Sets $libfabrics to their prefixes, oldest first, or skips.
find_libfabrics() {
  local release prefix named
  libfabrics=()
  read -ra named <<<"${WEFT_LIBFABRICS:-}"
  for prefix in "${named[@]}"; do libfabrics+=("$(realpath "$prefix")"); done
  ((${#named[@]} == 0)) || return 0

  for release in "${libfabric_releases[@]}"; do
    prefix=$root/build/tools/libfabric-$release
    if [[ ! -e $prefix/lib/libfabric.so.1 ]]; then
      is_present micromamba || skip "install micromamba, or name libfabrics in WEFT_LIBFABRICS"
      micromamba create -q -y -p "$prefix" -c conda-forge "libfabric=$release" >&2
    fi
    libfabrics+=("$prefix")
  done
}

# with_libfabric PREFIX COMMAND...
with_libfabric() (
  [[ -e $1/lib/libfabric.so.1 || -e $1/lib64/libfabric.so.1 ]] || die "$1 has no libfabric.so.1"
  echo "libfabric from $1" >&2
  export LD_LIBRARY_PATH=$1/lib:$1/lib64
  "${@:2}"
)
