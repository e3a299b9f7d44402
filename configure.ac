AC_INIT([outboxd], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
: ${AR_FLAGS=cr}
AM_PROG_AR
AC_SUBST([ARFLAGS], [$AR_FLAGS])
LT_INIT([disable-static dlopen])
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([GLIB], [glib-2.0 >= 2.70])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd])
PKG_CHECK_MODULES([DAEMON], [libpq >= 14 libuv inih libsystemd libxxhash >= 0.8])

AC_ARG_WITH([jemalloc],
  [AS_HELP_STRING([--without-jemalloc], [use the C library's allocator, as sanitizers need])])
AS_IF([test "$with_jemalloc" != no], [PKG_CHECK_MODULES([JEMALLOC], [jemalloc])])

dnl OUTBOXD_PLUGIN(name, VARIABLE, modules): builds a plugin if its client library is there.
AC_DEFUN([OUTBOXD_PLUGIN], [
  PKG_CHECK_MODULES([$2], [$3], [have_$1=yes], [have_$1="no (pkg-config cannot find $3)"])
  AM_CONDITIONAL([WITH_$2], [test "$have_$1" = yes])])
OUTBOXD_PLUGIN([kafka], [KAFKA], [rdkafka])
OUTBOXD_PLUGIN([amqp], [AMQP], [librabbitmq openssl])
OUTBOXD_PLUGIN([http], [HTTP], [libcurl >= 7.87 gnutls])

AM_CONDITIONAL([THREAD_SANITIZER], [echo "$CFLAGS" | grep -q -e -fsanitize=thread])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_NOTICE([plugins to build:
  file:  yes
  kafka: $have_kafka
  amqp:  $have_amqp
  http:  $have_http])
