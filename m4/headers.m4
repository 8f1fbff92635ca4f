dnl WEFT_INCLUDE_FLAG(VARIABLE, PREFIX)
dnl Sets VARIABLE to search PREFIX/include. Naming /usr/include would break #include_next.
AC_DEFUN([WEFT_INCLUDE_FLAG], [
  AS_CASE([$2], [''|yes|/usr|/usr/], [$1=], [$1="-isystem $2/include"])
])

dnl WEFT_FIND_HEADER(HEADER, CPPFLAGS, IF-FOUND, IF-NOT)
dnl Only preprocesses, since some of these headers take seconds to compile.
AC_DEFUN([WEFT_FIND_HEADER], [
  AC_MSG_CHECKING([for $1])
  weft_saved_cppflags=$CPPFLAGS
  CPPFLAGS="$2 $CPPFLAGS"
  AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#if !__has_include(<$1>)
#error not found
#endif
]])], [weft_found=yes], [weft_found=no])
  CPPFLAGS=$weft_saved_cppflags
  AC_MSG_RESULT([$weft_found])
  AS_IF([test $weft_found = yes], [$3], [$4])
])
