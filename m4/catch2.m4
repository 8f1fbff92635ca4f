dnl CATCH_CPPFLAGS, CATCH_LIBS and HAVE_CATCH, for Catch2 3 (a library) or 2.13 (one header).
AC_DEFUN([WEFT_CATCH2], [
  AC_ARG_WITH([catch2],
    [AS_HELP_STRING([--with-catch2=PREFIX], [Catch2 2.13 or 3, for tests (default: the system's)])],
    [], [with_catch2=auto])
  AS_CASE([$with_catch2], [auto|no], [], [WEFT_INCLUDE_FLAG([CATCH_CPPFLAGS], [$with_catch2])])

  weft_have_catch=no
  weft_catch_summary="no, they need Catch2"
  AS_IF([test "$with_catch2" != no], [
    WEFT_FIND_HEADER([catch2/catch_test_macros.hpp], [$CATCH_CPPFLAGS], [
      weft_have_catch=yes weft_catch_summary="yes, with Catch2 3"
      AC_DEFINE([HAVE_CATCH2_V3], [1], [Define if Catch2 is version 3.])
      CATCH_LIBS=-lCatch2
      AS_IF([test -n "$CATCH_CPPFLAGS"],
        [CATCH_LIBS="-L$with_catch2/lib64 -L$with_catch2/lib $CATCH_LIBS"])
    ], [
      WEFT_FIND_HEADER([catch2/catch.hpp], [$CATCH_CPPFLAGS],
        [weft_have_catch=yes weft_catch_summary="yes, with Catch2 2"],
        [AS_IF([test "$with_catch2" != auto], [AC_MSG_ERROR([--with-catch2: Catch2 is missing.])])])
    ])
  ])
  AC_SUBST([CATCH_CPPFLAGS])
  AC_SUBST([CATCH_LIBS])
  AM_CONDITIONAL([HAVE_CATCH], [test $weft_have_catch = yes])
])
