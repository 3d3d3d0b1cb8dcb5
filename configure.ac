AC_PREREQ([2.69])
AC_INIT([weft], [0.1.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_weft.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux/m4])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_VAR([FABRIC_LIBDIR], [libfabric], [libdir])
PKG_CHECK_MODULES([VERBS], [libibverbs >= 1.13 librdmacm])
PKG_CHECK_MODULES([NETTLE], [nettle])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11])
PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

WEFT_CFLAGS="-std=gnu11 -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow -Wmissing-prototypes"
# Paired fields would be loaded as one vector, which must wait until both stores have reached the cache.
WEFT_CFLAGS="$WEFT_CFLAGS -fno-tree-slp-vectorize"
AS_CASE([$host_cpu], [x86_64], [WEFT_CFLAGS="$WEFT_CFLAGS -mcx16"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WEFT_CFLAGS="$WEFT_CFLAGS -Werror"])

AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@], [build with sanitizers (address,undefined)])])
AS_CASE([$enable_sanitizers], [yes], [enable_sanitizers=address,undefined], [no], [enable_sanitizers=])
AS_IF([test -n "$enable_sanitizers"],
	[WEFT_CFLAGS="$WEFT_CFLAGS -fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AM_CONDITIONAL([THREAD_SANITIZER], [test "$enable_sanitizers" = thread])
AC_SUBST([WEFT_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
