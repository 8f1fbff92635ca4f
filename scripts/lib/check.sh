# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets $root
# Running "make check" and reporting on it. Source it after common.sh.

# Debian 12 has promtool only in the package of the server, which installing would start.
want_promtool() {
  if is_present promtool || ! is_present apt-get; then return; fi
  local tools=$root/build/tools
  say "unpacking promtool into $tools"
  mkdir -p "$tools/bin"
  (
    cd "$tools" &&
      { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null &&
      dpkg-deb --fsys-tarfile prom*.deb | tar -x -C bin --strip-components=3 ./usr/bin/promtool &&
      rm prom*.deb
  ) || say "going on without promtool"
}

# check_in DIR [PATTERN...]: starts the tests in the order of their patterns, and ends with the line
# "N passed, N failed". If $check_programs is set, only those test programs are built.
check_in() {
  local dir=$1 status=0 selection=() all tests pattern
  shift
  if (($#)); then
    # shellcheck disable=SC2016  # for make to expand
    all=$(make_value "$dir" '$(TESTS)')
    tests=$(for pattern; do grep -F -e "$pattern" <<<"$all" || true; done | awk '!seen[$0]++')
    [[ $tests ]] || die "no test matches: $*"
    selection=(TESTS="${tests//$'\n'/ }")
  fi
  [[ -z ${check_programs:-} ]] || selection+=(check_PROGRAMS="$check_programs")

  rm -f "$dir/test-suite.log"
  make_in "$dir" check "${selection[@]}" || status=$?
  [[ -f $dir/test-suite.log ]] || die "the tests did not build"

  # The summary holds the whole log of each test that failed or was skipped, hence the reasons.
  sed -n '/^\(FAIL\|SKIP\|ERROR\|XPASS\): /,$p' "$dir/test-suite.log"
  awk '/^\.\. contents/ { exit }
       /^# (PASS|XFAIL):/ { passed += $3 }
       /^# (FAIL|XPASS|ERROR):/ { failed += $3 }
       /^# SKIP:/ { skipped += $3 }
       END { printf "%d passed, %d failed%s\n", passed, failed, skipped ? ", " skipped " skipped" : "" }' \
    "$dir/test-suite.log"
  return "$status"
}
