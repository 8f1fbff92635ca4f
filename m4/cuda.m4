dnl CUDA_CPPFLAGS, HAVE_CUDA_H and HAVE_NCCL_H. Nothing of CUDA is linked: the driver is opened at
dnl run time, and cuda.h checks our own declarations of it. nccl.h only serves a test of the result codes.
AC_DEFUN([WEFT_CUDA], [
  AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda=PREFIX],
      [the CUDA Toolkit's headers (default: CUDA_HOME, /usr/local/cuda or the system's, if any)])],
    [], [with_cuda=auto])

  weft_cuda_prefix=
  AS_CASE([$with_cuda],
    [no], [],
    [yes|auto], [
      for weft_dir in "$CUDA_HOME" /usr/local/cuda; do
        AS_IF([test -n "$weft_dir" && test -f "$weft_dir/include/cuda.h"],
          [weft_cuda_prefix=$weft_dir; break])
      done],
    [AS_IF([test -f "$with_cuda/include/cuda.h"], [weft_cuda_prefix=$with_cuda],
      [AC_MSG_ERROR([--with-cuda: no $with_cuda/include/cuda.h])])])
  WEFT_INCLUDE_FLAG([CUDA_CPPFLAGS], [$weft_cuda_prefix])

  weft_cuda_summary="none; GPU memory works, but the declarations of the driver go unchecked"
  AS_IF([test "$with_cuda" != no], [
    WEFT_FIND_HEADER([cuda.h], [$CUDA_CPPFLAGS], [
      weft_cuda_summary="in ${weft_cuda_prefix:-/usr}"
      AC_DEFINE([HAVE_CUDA_H], [1], [Define if the CUDA Toolkit's headers are present.])
      WEFT_FIND_HEADER([nccl.h], [$CUDA_CPPFLAGS],
        [AC_DEFINE([HAVE_NCCL_H], [1], [Define if NCCL's public header is present.])])
    ], [AS_IF([test "$with_cuda" != auto],
          [AC_MSG_ERROR([cuda.h is missing. Pass --with-cuda=PREFIX.])])])
  ])
  AC_SUBST([CUDA_CPPFLAGS])
])
