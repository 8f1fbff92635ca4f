dnl HWLOC_CPPFLAGS. Only the headers are needed: the library is opened at run time, if it is there.
AC_DEFUN([WEFT_HWLOC], [
  AC_ARG_WITH([hwloc],
    [AS_HELP_STRING([--with-hwloc=PREFIX], [hwloc 2's headers (default: the system's)])],
    [], [with_hwloc=yes])
  AS_CASE([$with_hwloc],
    [no], [AC_MSG_ERROR([the build needs hwloc's headers. The library is optional at run time.])],
    [yes], [],
    [AS_IF([test -f "$with_hwloc/include/hwloc.h"], [],
      [AC_MSG_ERROR([--with-hwloc: no $with_hwloc/include/hwloc.h])])])
  WEFT_INCLUDE_FLAG([HWLOC_CPPFLAGS], [$with_hwloc])

  AC_MSG_CHECKING([for hwloc 2's headers])
  weft_saved_cppflags=$CPPFLAGS
  CPPFLAGS="$HWLOC_CPPFLAGS $CPPFLAGS"
  AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#include <hwloc.h>
#if HWLOC_API_VERSION < 0x20000
#error too old
#endif
]])], [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([hwloc 2's headers are missing. Install libhwloc-dev (hwloc-devel with dnf), or pass --with-hwloc=PREFIX.])])
  CPPFLAGS=$weft_saved_cppflags
  AC_SUBST([HWLOC_CPPFLAGS])
])
