dnl FABRIC_CPPFLAGS, FABRIC_LIBS and FABRIC_VERSION.
dnl
dnl A libfabric outside the system's folders is recorded as DT_RUNPATH. The loader looks there
dnl before its cache, so a copy that a container image keeps in /usr/lib does not displace the
dnl site's, and after LD_LIBRARY_PATH, so the user can still choose another.
AC_DEFUN([WEFT_LIBFABRIC], [
  AC_ARG_WITH([libfabric],
    [AS_HELP_STRING([--with-libfabric=PREFIX],
      [libfabric 1.17 or newer (default: /opt/amazon/efa if it exists, else the system's)])],
    [], [with_libfabric=yes])
  AC_ARG_WITH([libfabric-runpath],
    [AS_HELP_STRING([--with-libfabric-runpath=DIRS],
      [where to look for libfabric at run time (default: where it was found)])],
    [], [with_libfabric_runpath=yes])

  AS_CASE([$with_libfabric],
    [no], [AC_MSG_ERROR([Weft cannot be built without libfabric.])],
    [yes], [AS_IF([test -f /opt/amazon/efa/include/rdma/fabric.h],
              [with_libfabric=/opt/amazon/efa], [with_libfabric=/usr])],
    [/*], [AS_IF([test -f "$with_libfabric/include/rdma/fabric.h"], [],
             [AC_MSG_ERROR([--with-libfabric: no $with_libfabric/include/rdma/fabric.h])])],
    [AC_MSG_ERROR([--with-libfabric needs an absolute path, not $with_libfabric])])

  WEFT_INCLUDE_FLAG([FABRIC_CPPFLAGS], [$with_libfabric])
  weft_fabric_libdir= FABRIC_LIBS=-lfabric
  AS_IF([test -n "$FABRIC_CPPFLAGS"], [
    for weft_dir in lib64 lib "lib/$host_cpu-linux-gnu"; do
      AS_IF([test -e "$with_libfabric/$weft_dir/libfabric.so"],
        [weft_fabric_libdir=$with_libfabric/$weft_dir; break])
    done
    AS_IF([test -z "$weft_fabric_libdir"],
      [AC_MSG_ERROR([no libfabric.so in $with_libfabric/lib or $with_libfabric/lib64])])
    # By path: -L would also offer the linker whatever libstdc++ the prefix holds.
    FABRIC_LIBS="-Wl,-rpath-link,$weft_fabric_libdir $weft_fabric_libdir/libfabric.so"
  ])
  AS_CASE([$with_libfabric_runpath],
    [yes], [with_libfabric_runpath=$weft_fabric_libdir],
    [no], [with_libfabric_runpath=])
  AS_IF([test -n "$with_libfabric_runpath"],
    [FABRIC_LIBS="$FABRIC_LIBS -Wl,--enable-new-dtags,-rpath,$with_libfabric_runpath"])

  WEFT_FIND_HEADER([rdma/fabric.h], [$FABRIC_CPPFLAGS], [],
    [AC_MSG_ERROR([libfabric's headers are missing. Install libfabric-dev (libfabric-devel with dnf), or pass --with-libfabric=PREFIX.])])

  AC_MSG_CHECKING([libfabric's version])
  FABRIC_VERSION=`printf '#include <rdma/fabric.h>\nweft_version FI_MAJOR_VERSION FI_MINOR_VERSION\n' |
    $CXX $FABRIC_CPPFLAGS $CPPFLAGS -E -P -x c++ - | sed -n 's/^weft_version \(.*\) /\1./p'`
  AC_MSG_RESULT([$FABRIC_VERSION])
  AS_VERSION_COMPARE([$FABRIC_VERSION], [1.17],
    [AC_MSG_ERROR([libfabric $FABRIC_VERSION is too old. Pass --with-libfabric=PREFIX for 1.17 or newer.])])

  AC_MSG_CHECKING([whether libfabric links])
  weft_saved_cppflags=$CPPFLAGS weft_saved_libs=$LIBS
  CPPFLAGS="$FABRIC_CPPFLAGS $CPPFLAGS" LIBS="$FABRIC_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <rdma/fabric.h>]], [[return fi_version() == 0;]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([cannot link with $FABRIC_LIBS; see config.log.])])
  CPPFLAGS=$weft_saved_cppflags LIBS=$weft_saved_libs

  weft_fabric_summary="$FABRIC_VERSION in $with_libfabric"
  AS_VERSION_COMPARE([$FABRIC_VERSION], [1.22],
    [weft_fabric_summary="$weft_fabric_summary (EFA needs a build with 1.22 or newer)"])
  AS_VERSION_COMPARE([$FABRIC_VERSION], [1.20], [weft_dmabuf=no], [weft_dmabuf=yes], [weft_dmabuf=yes])
  AM_CONDITIONAL([FABRIC_HAS_DMABUF], [test $weft_dmabuf = yes])
  AC_SUBST([FABRIC_CPPFLAGS])
  AC_SUBST([FABRIC_LIBS])
  AC_SUBST([FABRIC_VERSION])
])
